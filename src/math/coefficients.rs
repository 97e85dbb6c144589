//! Written by `scripts/coefficients.sollya`. The numbers are the bits of floats.

use super::recipe::Table;

/// In two parts.
pub const LN_2: Table = Table {
    single: &[
        0x3f317218, 0xb102e308,
    ],
    double: &[
        0x3fe62e42fefa39ef, 0x3c7abc9e3b39803f,
    ],
};

/// In two parts. The first times any exponent is exact.
pub const SHORT_LN_2: Table = Table {
    single: &[
        0x3f317200, 0x35bfbe8e,
    ],
    double: &[
        0x3fe62e42fefa3800, 0x3d2ef35793c76730,
    ],
};

/// In two parts.
pub const LOG2_E: Table = Table {
    single: &[
        0x3fb8aa3b, 0x32a57060,
    ],
    double: &[
        0x3ff71547652b82fe, 0x3c7777d0ffda0d24,
    ],
};

/// In two parts.
pub const LOG10_E: Table = Table {
    single: &[
        0x3ede5bd9, 0xb22d91af,
    ],
    double: &[
        0x3fdbcb7b1526e50e, 0x3c695355baaafad3,
    ],
};

/// In two positive parts.
pub const LOG10_2: Table = Table {
    single: &[
        0x3e9a209a, 0x3284fbd0,
    ],
    double: &[
        0x3fd34413509f79fe, 0x3c8e623e2566b02e,
    ],
};

/// In three parts.
pub const HALF_PI: Table = Table {
    single: &[
        0x3fc90fdb, 0xb33bbd2e, 0xa6f72ced,
    ],
    double: &[
        0x3ff921fb54442d18, 0x3c91a62633145c07, 0xb91f1976b7ed8fbc,
    ],
};

/// In two parts, of which the first is 3/2.
pub const SHORT_HALF_PI: Table = Table {
    single: &[
        0x3fc00000, 0x3d90fdaa,
    ],
    double: &[
        0x3ff8000000000000, 0x3fb21fb54442d184,
    ],
};

/// The cube roots of 1/2 and of 2.
pub const CBRT_2: Table = Table {
    single: &[
        0x3f4b2ff5, 0x3fa14518,
    ],
    double: &[
        0x3fe965fea53d6e3d, 0x3ff428a2f98d728b,
    ],
};

/// In two parts.
pub const TWELFTH: Table = Table {
    single: &[
        0x3daaaaab, 0xb12aaaab,
    ],
    double: &[
        0x3fb5555555555555, 0x3c55555555555555,
    ],
};

/// Not floats, but the words of 2^-(p + 1) * 2 / pi, for p significant bits.
pub const TWO_OVER_PI: Table = Table {
    single: &[
        0x00000051, 0x7cc1b727, 0x220a94fe, 0x13abe8fa, 0x9a6ee06d, 0xb14acc9e, 0x21c820ff,
    ],
    double: &[
        0x000000000000028b, 0xe60db9391054a7f0, 0x9d5f47d4d377036d, 0x8a5664f10e4107f9,
        0x458eaf7aef1586dc, 0x91b8e909374b8019, 0x24bba827464873f8, 0x77ac72c4a69cfba2,
        0x08d7d4baed1213a6, 0x71c09ad17df904e6, 0x4758e60d4ce7d272, 0x117e2ef7e4a0ec7f,
        0xe25fff7816603fbc, 0xbc462d6829b47db4, 0xd9fb3c9f2c26dd3d, 0x18fd9a797fa8b5d4,
        0x9eeb1faf97c5ecf4, 0x1ce7de294a4ba9af, 0xed7ec47e35742158,
    ],
};

/// exp(x) = 1 + x + x^2 P(x), for |x| < 0.35.
pub const EXP: Table = Table {
    single: &[
        0x3efffffe, 0x3e2aaa46, 0x3d2aac4a, 0x3c091f25, 0x3ab53b5b,
    ],
    double: &[
        0x3fe000000000000a, 0x3fc55555555554f0, 0x3fa555555555044c, 0x3f8111111112a071,
        0x3f56c16c1854dc87, 0x3f2a01a011fa9f0a, 0x3efa019968b16983, 0x3ec71df385b834c6,
        0x3e928b0f8a7e0175, 0x3e5ad69e16064b1d,
    ],
};

/// 2^x = 1 + x P(x), for |x| <= 1/2.
pub const EXP2: Table = Table {
    single: &[
        0x3f317218, 0x3e75fdf0, 0x3d6357ce, 0x3c1d9529, 0x3aaf7aeb, 0x39220d04,
    ],
    double: &[
        0x3fe62e42fefa39ef, 0x3fcebfbdff82c5a5, 0x3fac6b08d704a18b, 0x3f83b2ab6fb9ff21,
        0x3f55d87fe7886ca4, 0x3f24309130f3e84d, 0x3eeffcbfce5b2b84, 0x3eb62bfc6a1043a2,
        0x3e7b5240cc75bc08, 0x3e3e61cf9aab1d0a, 0x3dfeb1f65045cbfe,
    ],
};

/// expm1(x) = x + x^2 P(x), for |x| < 0.35.
pub const EXPM1: Table = Table {
    single: &[
        0x3f000000, 0x3e2aaa55, 0x3d2aaa6d, 0x3c091662, 0x3ab6af8e,
    ],
    double: &[
        0x3fe0000000000005, 0x3fc555555555555d, 0x3fa5555555551ef9, 0x3f8111111110e277,
        0x3f56c16c17ff8381, 0x3f2a01a01b7c64e4, 0x3efa019a3cc26576, 0x3ec71dde4d7160e0,
        0x3e928a5b42590f4d, 0x3e5af8014b8f9367,
    ],
};

/// sinh(x) = x + x^3 P(x^2), for |x| < 0.35.
pub const SINH: Table = Table {
    single: &[
        0x3e2aaa54, 0x3c0916fd,
    ],
    double: &[
        0x3fc5555555555559, 0x3f8111111110f624, 0x3f2a01a01b02ba3d, 0x3ec71ddf773e8bf8,
        0x3e5af609a987490c,
    ],
};

/// cosh(x) = 1 + x^2 P(x^2), for |x| < 0.35.
pub const COSH: Table = Table {
    single: &[
        0x3f000000, 0x3d2aaa7f, 0x3ab69a2b,
    ],
    double: &[
        0x3fe000000000000d, 0x3fa555555554f798, 0x3f56c16c18784f58, 0x3efa019918568942,
        0x3e928b4f74874b10,
    ],
};

/// tanh(x) = x + x^3 P(x^2), for |x| <= 5/8.
pub const TANH: Table = Table {
    single: &[
        0xbeaaaa9a, 0x3e0883af, 0xbd5c2169, 0x3ca92692, 0xbbbb4067,
    ],
    double: &[
        0xbfd5555555555503, 0x3fc111111110b076, 0xbfaba1ba1b52d660, 0x3f9664f478152616,
        0xbf8226e16c950a7d, 0x3f6d6cf3a8fec296, 0xbf57d695550d7bb4, 0x3f4336a5da194875,
        0xbf2df764d10d78b0, 0x3f143d7ff417a742, 0xbef0e2b33a05b9b2,
    ],
};

/// 2 atanh(x) = 2 x + x^3 P(x^2), for |x| < 0.1716.
pub const LOG: Table = Table {
    single: &[
        0x3f2aaabd, 0x3eccaf6f, 0x3e98efb1,
    ],
    double: &[
        0x3fe5555555555592, 0x3fd999999997ffd1, 0x3fd24924941d1982, 0x3fcc71c5223c9c3f,
        0x3fc7466396bea499, 0x3fc39a2484116ab6, 0x3fc2effdd936634e,
    ],
};

/// The same for |x| <= 1/5.
pub const LOG1P: Table = Table {
    single: &[
        0x3f2aaada, 0x3ecc9559, 0x3e9b7588,
    ],
    double: &[
        0x3fe5555555555776, 0x3fd99999998f0b72, 0x3fd249249b2296b9, 0x3fcc71c016082ea6,
        0x3fc7474e33bc3396, 0x3fc3852cf2dd7be8, 0x3fc3abe543c0ce90,
    ],
};

/// 2 atanh(x / 2) = x + x^3 / 12 + x^5 P(x^2), for |x| < 0.3432, to 9 or 12 more bits.
pub const LONG_LOG: Table = Table {
    single: &[
        0x3c4ccd00, 0x3b12293c, 0x39efd1bf,
    ],
    double: &[
        0x3f89999999999b2f, 0x3f62492492457e72, 0x3f3c71c722d5b953, 0x3f1745ce9e386457,
        0x3ef3b1eec8502d51, 0x3ed0f7fd4d1d687c, 0x3eb0e43b882f290e,
    ],
};

/// sin(x) = x + x^3 P(x^2), for |x| < 0.8.
pub const SIN: Table = Table {
    single: &[
        0xbe2aaaa2, 0x3c08835c, 0xb94c89f6,
    ],
    double: &[
        0xbfc5555555555546, 0x3f8111111110f3e1, 0xbf2a01a019b7999b, 0x3ec71de34f0428ec,
        0xbe5ae5df9b52f13b, 0x3de5d72ed74bfbf6,
    ],
};

/// cos(x) = 1 + x^2 P(x^2), for |x| < 0.8.
pub const COS: Table = Table {
    single: &[
        0xbf000000, 0x3d2aaaa7, 0xbab6071e, 0x37cd34ec,
    ],
    double: &[
        0xbfe0000000000000, 0x3fa5555555555551, 0xbf56c16c16c15c53, 0x3efa01a019dab3fc,
        0xbe927e4f8ae5ffd0, 0x3e21eea510fa910f, 0xbda8fddac8aabe19,
    ],
};

/// tan(x) = x + x^3 P(x^2), for |x| < 0.8.
pub const TAN: Table = Table {
    single: &[
        0x3eaaaab3, 0x3e088608, 0x3d5d8f3e, 0x3cad0429, 0x3c3857d6, 0xb9e2b2fd, 0x3b97c445,
    ],
    double: &[
        0x3fd5555555555567, 0x3fc111111110fb2e, 0x3faba1ba1bb4be04, 0x3f9664f483fd5dbe,
        0x3f8226e3e1e7740f, 0x3f6d6d25453b8cca, 0x3f57db98d072e1aa, 0x3f4346e16fdc6d52,
        0x3f301b7c136216de, 0x3f14925aa8800437, 0x3f1400a2e6dbda47, 0xbf0359d937631bef,
        0x3f0e5894ad309627, 0xbefe2bb9e6bb2ada, 0x3ee69d31006d11ec,
    ],
};

/// asin(x) = x + x^3 P(x^2), for |x| <= 1/2.
pub const ASIN: Table = Table {
    single: &[
        0x3e2aaae5, 0x3d9980b9, 0x3d3a4491, 0x3cc5e002, 0x3d2ce1ca,
    ],
    double: &[
        0x3fc5555555555387, 0x3fb333333336f855, 0x3fa6db6db41d6db1, 0x3f9f1c72c6c23a5c,
        0x3f96e89ef994bf2f, 0x3f91c6c25be970ac, 0x3f8c6f8a75c588c0, 0x3f88ee38afeca462,
        0x3f7aabd814629171, 0x3f940ab080cb75e6, 0xbf90ae9f42b8d160, 0x3fa05ca980acd71d,
    ],
};

/// atan(x) = x + x^3 P(x^2), for |x| <= 1/2.
pub const ATAN: Table = Table {
    single: &[
        0xbeaaaa8a, 0x3e4cbdd3, 0xbe1128c1, 0x3dd02448, 0xbd526f9c,
    ],
    double: &[
        0xbfd5555555555518, 0x3fc99999999914df, 0xbfc2492492170158, 0x3fbc71c7096a01d8,
        0xbfb745cf550ca043, 0x3fb3b11456c16cf7, 0xbfb10f368ed74112, 0x3fadfed28da8b01e,
        0xbfaa3a7f87f82d02, 0x3fa571f5d51dc70e, 0xbf9c1ff4bda96a3a, 0x3f84c2ed721e8f65,
    ],
};

/// erf(x) = x + x P(x^2), for |x| <= 1.
pub const ERF: Table = Table {
    single: &[
        0x3e0375d4, 0xbec093a0, 0x3de716a9, 0xbcdbff62, 0x3baa17f6, 0xba528cbd, 0x38a62e5a,
    ],
    double: &[
        0x3fc06eba8214db69, 0xbfd812746b0379fd, 0x3fbce2f21a04362d, 0xbf9b82ce312abf07,
        0x3f7565bcd1299171, 0xbf4c02db49b0804b, 0x3f1f9a335385c973, 0xbeef4d33383ea588,
        0x3ebb9ee9544866b5, 0xbe85f982663f6d8a, 0x3e4fc78afecc4b21, 0xbe14678f3c20c218,
        0x3dd29772936c7ca2,
    ],
};

/// cbrt(1 + x) = 1 + x P(x), for 1 + x from sqrt(1/2) to sqrt(2), to a third of the bits.
pub const CBRT: Table = Table {
    single: &[
        0x3ead4c42, 0xbddc7940,
    ],
    double: &[
        0x3fd555258d311b88, 0xbfbc6ad032a60d39, 0x3fafe6163c738b39, 0xbfa6bf33a38bf44b,
        0x3f9b1710d6a9b540,
    ],
};

/// erfc(1 + x) = 2^P(x), closely enough for erf, until that is 1: to x = 3 or x = 5.
pub const ERFC: Table = Table {
    single: &[
        0xc02ac758, 0xc073a94f, 0xbf9bb7ae, 0xbd7232fa, 0x3c546f6e, 0xbad72542,
    ],
    double: &[
        0xc00558eada6637f4, 0xc00e75328fe78b68, 0xbff37627e9b6259d, 0xbfaeb31367997683,
        0x3f8da57620528528, 0xbf67603a6738a729, 0x3f366fb332ab8278, 0x3f03ecc57cb21227,
        0xbf04a3d7f3b01511, 0x3eeda2603cef30c1, 0xbecb50543d044fbe, 0x3e9ccf9d821ea499,
        0x3e4825ed829cb2f6, 0xbe5572fc4bf589fc, 0x3e33dda2309057db, 0xbe020b53c3d1eb6f,
        0x3dbbc3894a878e5d,
    ],
};
