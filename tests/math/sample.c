// Holds each function against MPFR: on every pair of special values, and on as many seeded
// arguments as the command line says. Prints the greatest errors, and fails above 2 ULP.

#include "functions.h"
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpfr.h>

typedef struct {
    const char *name;
    Loop32 *narrow;
    Loop64 *wide;
    int (*unary)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
    int (*binary)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t);
} Function;

#define ONE(name) {#name, name##_f32, name##_f64, mpfr_##name, NULL},
#define TWO(name) {#name, name##_f32, name##_f64, NULL, mpfr_##name},
static const Function functions[] = {UNARY(ONE) BINARY(TWO)};

typedef struct {
    int digits, least_exponent, most_exponent;
    double greatest;
} Format;

static const Format formats[] = {
    {FLT_MANT_DIG, FLT_MIN_EXP, FLT_MAX_EXP, FLT_MAX},
    {DBL_MANT_DIG, DBL_MIN_EXP, DBL_MAX_EXP, DBL_MAX},
};

static uint64_t state;

static uint64_t random_bits(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

static int below(int limit) { return (random_bits() >> 33) % limit; }

static double between(double low, double high) {
    return low + (high - low) * ldexp(random_bits() >> 11, -53);
}

static double either_sign(double x) { return below(2) ? x : -x; }

// An argument. Most lie where a formula changes, a reduction cancels or a result leaves the range.
static double argument(const Format *f) {
    static const double edges[] = {M_LN2 / 2, 0.25, 0.5, 0.625, M_SQRT1_2, M_PI_4, 1, M_SQRT2, 2};
    double edge = edges[below(sizeof edges / sizeof *edges)];
    int lowest = f->least_exponent - f->digits;
    switch (below(10)) {
    case 0: return either_sign(ldexp(between(1, 2), lowest + below(f->most_exponent - lowest)));
    case 1: return either_sign(ldexp(between(1, 2), below(70) - 30));
    case 2: return between(-1, 1);
    case 3: return between(-8, 8);
    case 4: return between(lowest - 5, f->most_exponent + 5) * (below(2) ? 1 : M_LN2);
    case 5: return either_sign(M_PI_2 * floor(ldexp(between(1, 2), below(45))));
    case 6: return either_sign(edge + ldexp(between(-1, 1), -below(f->digits)));
    default: return either_sign(edge * between(0.9, 1.15));
    }
}

static void arguments(const Function *function, const Format *f, double *a, double *b) {
    *a = argument(f);
    *b = argument(f);
    if (function->binary == mpfr_atan2 && below(2)) {
        *a *= *b;
    } else if (function->binary == mpfr_pow && below(4)) {
        // An exponent that puts the result anywhere in the range, which magnifies each error.
        *b = either_sign(between(0, f->most_exponent + f->digits)) / log2(fabs(*a));
        *b = *a < 0 ? round(*b) : *b;
    }
}

// The error in units of the exact result's last place. A wrong special value is infinitely far.
static double error(const Function *function, const Format *f, double a, double b, double got) {
    MPFR_DECL_INIT(x, 53);
    MPFR_DECL_INIT(y, 53);
    MPFR_DECL_INIT(exact, 100);
    mpfr_set_d(x, a, MPFR_RNDN);
    mpfr_set_d(y, b, MPFR_RNDN);
    int is_rounded = function->unary ? function->unary(exact, x, MPFR_RNDN)
                                     : function->binary(exact, x, y, MPFR_RNDN);
    if (mpfr_nan_p(exact) || isnan(got))
        return mpfr_nan_p(exact) && isnan(got) ? 0 : INFINITY;
    if (!mpfr_signbit(exact) != !signbit(got))
        return INFINITY;
    if (mpfr_inf_p(exact) || (mpfr_regular_p(exact) && mpfr_get_exp(exact) > f->most_exponent))
        return isinf(got) ? 0 : INFINITY;
    if (mpfr_zero_p(exact))
        return got == 0 ? 0 : INFINITY;
    // C99 fixes these results, as in exp(0), tanh(Inf) and pow(x, 0).
    int is_special = a == 0 || isinf(a) || (function->binary && (b == 0 || a == 1));
    if (is_special && !is_rounded)
        return mpfr_cmp_d(exact, got) == 0 ? 0 : INFINITY;

    long exponent = mpfr_get_exp(exact) > f->least_exponent ? mpfr_get_exp(exact) : f->least_exponent;
    mpfr_set_d(x, got, MPFR_RNDN);
    if (isinf(got))
        mpfr_set_si_2exp(x, got > 0 ? 1 : -1, f->most_exponent, MPFR_RNDN);
    mpfr_sub(exact, exact, x, MPFR_RNDN);
    mpfr_mul_2si(exact, exact, f->digits - exponent, MPFR_RNDN);
    return fabs(mpfr_get_d(exact, MPFR_RNDN));
}

enum { SPECIALS = 30, BATCH = SPECIALS * SPECIALS };

static double special(const Format *f, int index) {
    const double magnitudes[SPECIALS / 2] = {
        0, INFINITY, NAN, 0.5, 1, 2, 3, f->greatest, f->greatest / 2, ldexp(1, f->digits) - 1,
        ldexp(1, f->least_exponent - f->digits), ldexp(1, f->least_exponent - 1), 1000,
        // Of all floats, and of all doubles, these are nearest to a multiple of pi / 2.
        0x1.f37c8ap95, 0x1.6ac5b262ca1ffp849,
    };
    return index % 2 ? -magnitudes[index / 2] : magnitudes[index / 2];
}

static void run(const Function *function, const Format *f, double *a, double *b, double *out) {
    if (f->digits == DBL_MANT_DIG) {
        function->wide(a, b, out, BATCH);
        return;
    }
    float x[BATCH], y[BATCH], results[BATCH];
    for (int i = 0; i < BATCH; i++) {
        a[i] = x[i] = a[i];
        b[i] = y[i] = b[i];
    }
    function->narrow(x, y, results, BATCH);
    for (int i = 0; i < BATCH; i++)
        out[i] = results[i];
}

static double measure(const Function *function, const Format *f, long count) {
    double worst = 0, worst_a = 0, worst_b = 0, a[BATCH], b[BATCH], out[BATCH];
    state = 1;
    for (long done = -BATCH; done < count; done += BATCH) {
        for (int i = 0; i < BATCH; i++) {
            a[i] = special(f, i / SPECIALS);
            b[i] = special(f, i % SPECIALS);
            if (done >= 0)
                arguments(function, f, &a[i], &b[i]);
        }
        run(function, f, a, b, out);
        for (int i = 0; i < BATCH; i++) {
            double found = error(function, f, a[i], b[i], out[i]);
            if (found > worst)
                worst = found, worst_a = a[i], worst_b = b[i];
        }
    }
    printf("%-6s f%d %5.2f ULP at %a", function->name, f == formats ? 32 : 64, worst, worst_a);
    printf(function->binary ? ", %a\n" : "\n", worst_b);
    return worst;
}

// sample COUNT [FUNCTION]
int main(int argc, char **argv) {
    int failed = 0;
    for (size_t k = 0; k < sizeof functions / sizeof *functions; k++)
        for (int type = 0; type < 2; type++)
            if (argc < 3 || strcmp(argv[2], functions[k].name) == 0)
                failed |= measure(&functions[k], &formats[type], atol(argv[1])) > 2;
    return failed;
}
