//! What the SVE and AVX2 back ends share.
