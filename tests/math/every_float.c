// Holds each function of one argument against glibc's double-precision one, on every float.
// That is off by a few of its own last places, each of which is 2^-29 of ours. Needs AVX2.

#include "functions.h"
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { BATCH = 1024 };

typedef struct {
    const char *name;
    Loop32 *ours;
    __m256d (*vector)(__m256d);
    double (*scalar)(double);
} Function;

#define PEER(name) __m256d _ZGVdN4v_##name(__m256d);
UNARY(PEER)
#define ROW(name) {#name, name##_f32, _ZGVdN4v_##name, name},
static const Function functions[] = {UNARY(ROW)};

static float x[BATCH], got[BATCH];
static double exact[BATCH];

// The vector functions are slow where they overflow or have no value. A batch has one sign and
// exponent, so if its ends agree on such a result then all of it does.
static void reference(const Function *function) {
    double first = function->scalar(x[0]), last = function->scalar(x[BATCH - 1]);
    int is_extreme = isinf(first) || first == 0 || fabs(first) == 1;
    int is_flat = (isnan(first) && isnan(last)) || (first == last && is_extreme);
    for (int i = 0; i < BATCH; i += 4) {
        __m256d four = _mm256_cvtps_pd(_mm_loadu_ps(&x[i]));
        _mm256_storeu_pd(&exact[i], is_flat ? _mm256_set1_pd(first) : function->vector(four));
    }
}

// In units of the last place of a float. An infinity counts as 2^128.
static double error(double ours, double theirs) {
    union { double value; uint64_t bits; } unit = {theirs}, a = {ours}, b = {theirs};
    unit.bits &= 0x7ffull << 52;
    unit.value = unit.value < 0x1p-126 ? 0x1p-126 : unit.value > 0x1p127 ? 0x1p127 : unit.value;
    unit.bits = ((2 * 1023 + 23ull) << 52) - unit.bits; // Now 2^23 over the power of two.
    double near = fabs(ours) > 0x1p128 ? 0x1p128 : fabs(ours);
    double far = fabs(theirs) > 0x1p128 ? 0x1p128 : fabs(theirs);
    double distance = (a.bits ^ b.bits) >> 63 ? INFINITY : fabs(near - far) * unit.value;
    return ours != ours || theirs != theirs ? (ours != ours && theirs != theirs ? 0 : INFINITY)
                                            : distance;
}

// Whether the negated batch gives the same results, or the negated ones.
static int is_mirrored(const Function *function, float sign) {
    static float negated[BATCH], mirrored[BATCH];
    for (int i = 0; i < BATCH; i++)
        negated[i] = -x[i];
    function->ours(negated, negated, mirrored, BATCH);
    int differs = 0;
    for (int i = 0; i < BATCH; i++) {
        union { float value; uint32_t bits; } a = {mirrored[i]}, b = {sign < 0 ? -got[i] : got[i]};
        differs |= a.bits != b.bits && !(a.value != a.value && b.value != b.value);
    }
    return !differs;
}

static double measure(const Function *function) {
    double worst = 0;
    float worst_x = 0;
    // An odd or even function needs the reference for only half of the floats.
    double sign = function->scalar(-0.5) / function->scalar(0.5);
    int is_symmetric = fabs(sign) == 1;
    for (uint64_t start = 0; start < 1ull << (32 - is_symmetric); start += BATCH) {
        uint32_t bits[BATCH];
        for (uint32_t i = 0; i < BATCH; i++)
            bits[i] = (uint32_t)start + i;
        memcpy(x, bits, sizeof x);
        function->ours(x, x, got, BATCH);
        if (is_symmetric && !is_mirrored(function, sign))
            worst = INFINITY, worst_x = -x[0];
        reference(function);
        long worse = 0;
        for (int i = 0; i < BATCH; i++)
            worse += error(got[i], exact[i]) > worst;
        for (int i = 0; worse && i < BATCH; i++)
            if (error(got[i], exact[i]) > worst)
                worst = error(got[i], exact[i]), worst_x = x[i];
    }
    printf("%-6s f32 %5.2f ULP at %a\n", function->name, worst, worst_x);
    fflush(stdout);
    return worst;
}

// every_float [FUNCTION]
int main(int argc, char **argv) {
    int failed = 0;
    for (size_t k = 0; k < sizeof functions / sizeof *functions; k++)
        if (argc < 2 || strcmp(argv[1], functions[k].name) == 0)
            failed |= measure(&functions[k]) > 2;
    return failed;
}
