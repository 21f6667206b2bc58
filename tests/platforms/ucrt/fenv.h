/* The core is linked with Microsoft's C runtime, whose flags differ from those of MinGW. */
#include_next <fenv.h>

#undef FE_INEXACT
#undef FE_UNDERFLOW
#undef FE_OVERFLOW
#undef FE_DIVBYZERO
#undef FE_INVALID
#undef FE_ALL_EXCEPT

#define FE_INEXACT 0x01
#define FE_UNDERFLOW 0x02
#define FE_OVERFLOW 0x04
#define FE_DIVBYZERO 0x08
#define FE_INVALID 0x10
#define FE_ALL_EXCEPT 0x1f
