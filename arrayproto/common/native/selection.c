/* The loops over one row of a mask. */
#include "selection.h"

#define GROUP 64

typedef npy_uint64 Bits;

static inline int count_of_bits(Bits bits)
{
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

static inline int lowest_bit(Bits bits)
{
#ifdef __GNUC__
    return __builtin_ctzll(bits);
#else
    return count_of_bits(~bits & (bits - 1));
#endif
}

/* Return a bit for each of the group's elements. Any byte but zero is true, as in NumPy. */
static inline Py_ALWAYS_INLINE Bits group_at(const MaskedRow *row, npy_intp start)
{
    const char *mask = row->mask + start * row->mask_step;
    int count = (int)Py_MIN(row->count - start, GROUP), done = 0;
    Bits bits = 0;
#ifdef HAS_SSE2
    for (; row->mask_step == 1 && done + 16 <= count; done += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(mask + done));
        bits |= (Bits)(_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())) ^ 0xFFFF)
                << done;
    }
#endif
    for (; done < count; done++)
        bits |= (Bits)(mask[done * row->mask_step] != 0) << done;
    return bits;
}

/* Do a statement for `count` selected elements from `element` on, whose place is from `next` on.
 * That is one, or a whole group if `are_adjacent` says that it lies in one piece on both sides. */
#define FOR_EACH_SELECTED(are_adjacent, statement) \
    do { \
        char *next = cursor->next; \
        npy_intp next_step = cursor->step; \
        for (npy_intp start = 0; start < row.count; start += GROUP) { \
            Bits bits = group_at(&row, start); \
            char *first = row.elements + start * row.step, *element = first; \
            if (!~bits && (are_adjacent)) { \
                enum { count = GROUP }; \
                statement; \
                next += GROUP * next_step; \
                continue; \
            } \
            for (; bits; bits &= bits - 1, next += next_step) { \
                enum { count = 1 }; \
                element = first + lowest_bit(bits) * row.step; \
                statement; \
            } \
        } \
        cursor->next = next; \
    } while (0)

#define ARE_ADJACENT (row.step == SIZE && next_step == SIZE)

npy_intp count_selected(MaskedRow row)
{
    npy_intp total = 0, start = 0;
#ifdef HAS_SSE2
    __m128i sums = _mm_setzero_si128();
    for (; row.mask_step == 1 && start + 16 <= row.count; start += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(row.mask + start));
        __m128i ones = _mm_min_epu8(bytes, _mm_set1_epi8(1));
        sums = _mm_add_epi64(sums, _mm_sad_epu8(ones, _mm_setzero_si128()));
    }
    npy_int64 halves[2];
    _mm_storeu_si128((__m128i *)halves, sums);
    total = (npy_intp)(halves[0] + halves[1]);
#endif
    for (; start < row.count; start += GROUP)
        total += count_of_bits(group_at(&row, start));
    return total;
}

void read_selected(MaskedRow row, Cursor *cursor, npy_intp run_bytes)
{
    FOR_EACH_RUN(run_bytes, FOR_EACH_SELECTED(ARE_ADJACENT, memcpy(next, element, count * SIZE)))
}

void write_selected(MaskedRow row, Cursor *cursor, npy_intp run_bytes)
{
    FOR_EACH_RUN(run_bytes, FOR_EACH_SELECTED(ARE_ADJACENT, memcpy(element, next, count * SIZE)))
}

void locate_selected(MaskedRow row, Cursor *cursor, const char *origin)
{
    FOR_EACH_SELECTED(false, *(npy_int64 *)next = element - origin);
}
