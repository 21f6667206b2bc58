// Finding, loading, folding and storing the elements of one thread.

#define EACH(counter, count) _Pragma("unroll") for (int counter = 0; counter < count; ++counter)

// The length of a loop. For numbers under 2**31, dividing by it is a product and a shift.
struct Divisor { i64 value, multiplier, shift; };

inline i32 quotient(i32 n, const Divisor& by) {
    return (__umulhi(n, u32(by.multiplier)) + u32(n)) >> u32(by.shift);
}
inline i64 quotient(i64 n, const Divisor& by) { return u64(n) / u64(by.value); }

// Remove the last digit from a number with mixed bases, and return it.
template <class Index> inline Index last_digit(Index& number, const Divisor& base) {
    const Index rest = quotient(number, base), digit = number - rest * Index(base.value);
    number = rest;
    return digit;
}

template <class Index> inline Index least(Index a, Index b) { return a < b ? a : b; }

template <class Index> inline Index rolled(Index i, Index shift, Index period) {
    return i < period - shift ? i + shift : i - (period - shift);
}

// Neighbours in memory that one instruction moves.
template <class T, int N> struct alignas(N * sizeof(T)) Pack { T lane[N]; };

// Past the `count` elements that exist, lanes repeat the last one.
template <class T, class Held, int N>
inline void load_pack(T (&values)[N], const Held* from, int count) {
    if (count == N) {
        const Pack<Held, N> pack = *reinterpret_cast<const Pack<Held, N>*>(from);
        EACH(lane, N) values[lane] = T(pack.lane[lane]);
    } else {
        EACH(lane, N) values[lane] = T(from[least(lane, count - 1)]);
    }
}

template <class Held, int N> inline void store_pack(Held* to, const Pack<Held, N>& pack, int count) {
    if (count == N) {
        *reinterpret_cast<Pack<Held, N>*>(to) = pack;
    } else {
        EACH(lane, N) if (lane < count) to[lane] = pack.lane[lane];
    }
}

// Fold in pairs, which keeps the rounding error of a sum small.
template <int N, class T, class Fold> inline T fold_all(const T* terms, Fold fold) {
    if constexpr (N == 1) return terms[0];
    else return fold(fold_all<N / 2>(terms, fold), fold_all<N - N / 2>(terms + N / 2, fold));
}

// A running sum that carries its rounding error along.
template <class T> struct Sum {
    T rounded = 0, error = 0;

    void add(T term) {
        const T next = rounded + term, taken = next - rounded;
        error += (rounded - (next - taken)) + (term - taken);
        rounded = next;
    }
    T total() const { return isfinite(error) ? rounded + error : rounded; }
};
template <class T> struct Sum<Complex<T>> {
    Sum<T> re, im;

    void add(Complex<T> term) { re.add(term.re), im.add(term.im); }
    Complex<T> total() const { return {re.total(), im.total()}; }
};

template <class T> inline T from_partner(T value, int distance) {
    constexpr int COUNT = (sizeof(T) + 3) / 4;
    u32 words[COUNT] = {};
    memcpy(words, &value, sizeof(T));
    EACH(w, COUNT) words[w] = __shfl_xor_sync(0xffffffff, words[w], distance);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Give each of TEAM threads, which lie SPACING apart in their block, the fold of all their values.
template <int BLOCK, int TEAM, int SPACING, class T, class Fold>
inline T fold_team(T value, Fold fold) {
    constexpr int WARP = 32, SPAN = TEAM * SPACING, STEP = SPACING < WARP ? WARP : SPACING;
    _Pragma("unroll")
    for (int distance = SPACING; distance < SPAN && distance < WARP; distance *= 2) {
        value = fold(value, from_partner(value, distance));
    }
    if constexpr (SPAN > STEP) {
        __shared__ T posted[BLOCK];
        T terms[SPAN / STEP];
        posted[threadIdx.x] = value;
        __syncthreads();
        const int first = threadIdx.x / SPAN * SPAN + threadIdx.x % STEP;
        EACH(warp, SPAN / STEP) terms[warp] = posted[first + warp * STEP];
        __syncthreads();
        value = fold_all<SPAN / STEP>(terms, fold);
    }
    return value;
}
