// The loops that loops.sh writes.

#define UNARY(X)                                                                                   \
    X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sin) X(cos) X(tan) X(asin) X(acos)  \
    X(atan) X(sinh) X(cosh) X(tanh) X(erf) X(cbrt)
#define BINARY(X) X(pow) X(atan2)

typedef void Loop32(const float *a, const float *b, float *out, long count);
typedef void Loop64(const double *a, const double *b, double *out, long count);

#define DECLARE(name)                                                                              \
    Loop32 name##_f32;                                                                             \
    Loop64 name##_f64;
UNARY(DECLARE)
BINARY(DECLARE)
