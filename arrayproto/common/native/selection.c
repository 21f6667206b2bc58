/* The loops over one row of a mask. */
#include "selection.h"

#define GROUP 64
#define BLOCK 4096
#define AT_A_TIME 4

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

/* Some groups of a row, as bits or else as the positions of those bits. */
typedef struct {
    Bits groups[BLOCK / GROUP];
    npy_uint16 positions[BLOCK + AT_A_TIME];
    int group_count, selected;
} Block;

/* Read a block from `start`. If nearly all is selected, return true and leave out the positions. */
static bool read_block(Block *block, const MaskedRow *row, npy_intp start, bool may_be_dense)
{
    int length = (int)Py_MIN(row->count - start, BLOCK), counts[BLOCK / GROUP];
    block->group_count = (length + GROUP - 1) / GROUP;
    block->selected = 0;
    for (int i = 0; i < block->group_count; i++) {
        block->groups[i] = group_at(row, start + i * GROUP);
        block->selected += counts[i] = count_of_bits(block->groups[i]);
    }
    if (may_be_dense && block->selected > length - length / 16)
        return true;
    /* Writing a few positions too many spares a branch that could not be predicted. */
    npy_uint16 *next = block->positions;
    for (int i = 0; block->selected && i < block->group_count; next += counts[i++]) {
        Bits bits = block->groups[i];
        int done = 0;
        do {
            for (int k = 0; k < AT_A_TIME; k++, bits &= bits - 1)
                next[done++] = (npy_uint16)(i * GROUP + lowest_bit(bits | (Bits)1 << 63));
        } while (bits);
    }
    return false;
}

/* Do a statement for `count` selected elements from `element` on, whose place is from `next` on.
 * That is one, unless `are_adjacent` says that a run lies in one piece on both sides. */
#define FOR_EACH_SELECTED(are_adjacent, statement) \
    do { \
        Block block; \
        char *next = cursor->next; \
        npy_intp next_step = cursor->step; \
        for (npy_intp start = 0; start < row.count; start += BLOCK) { \
            char *first = row.elements + start * row.step, *element; \
            bool is_in_runs = read_block(&block, &row, start, are_adjacent); \
            if ((cursor->room -= block.selected) < 0) \
                break; \
            if (!is_in_runs) { \
                enum { count = 1 }; \
                for (int i = 0; i < block.selected; i++, next += next_step) { \
                    element = first + block.positions[i] * row.step; \
                    statement; \
                } \
                continue; \
            } \
            for (int from = 0, count; (count = next_run(&block, &from)); from += count) { \
                element = first + from * row.step; \
                statement; \
                next += count * next_step; \
            } \
        } \
        cursor->next = next; \
    } while (0)

#define ARE_ADJACENT (row.step == SIZE && next_step == SIZE)

/* Return the first position from one on whose bit differs from those of `skipped`, or the end. */
static int first_other(const Block *block, int position, Bits skipped)
{
    for (int i = position / GROUP; i < block->group_count; position = ++i * GROUP) {
        Bits others = (block->groups[i] ^ skipped) >> position % GROUP;
        if (others)
            return position + lowest_bit(others);
    }
    return position;
}

/* Move on to the next run of selected elements, and return its length, or 0 if there is none. */
static int next_run(const Block *block, int *position)
{
    *position = first_other(block, *position, 0);
    return first_other(block, *position, ~(Bits)0) - *position;
}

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
