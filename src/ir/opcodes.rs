//! The opcode table.
//!
//! A row gives an operation's meaning, its name, the variant of `Node` that holds it, its
//! controlling type, its operands and result, its effect and its origin. The builder, the
//! verifier, the text form, the ISLE terms and the IR reference all derive from it.
//!
//! The build script reads this file too, so it depends on nothing but `opcode_info`.

use super::opcode_info::{Class, Constraint, Effect, Format, OpInfo, Origin};

macro_rules! opcodes {
    ($(
        $(#[doc = $doc:literal])+
        $op:ident = $name:ident<$class:ident>($($operand:ident: $constraint:ident),*)
            -> $result:ident, $format:ident $effect:ident $origin:ident;
    )*) => {
        /// A vector operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Op {
            $($(#[doc = $doc])+ $op,)*
        }

        impl Op {
            /// Every operation, in the order of the table.
            pub const ALL: &[Op] = &[$(Op::$op),*];

            /// Whether it is `exp` or one of its kin.
            #[allow(dead_code, reason = "not all that read this file ask")]
            pub fn is_math(self) -> bool {
                self.info().class == Class::Real
            }

            /// This operation's row.
            pub fn info(self) -> &'static OpInfo {
                static TABLE: &[OpInfo] = &[$(OpInfo {
                    name: stringify!($name),
                    doc: &[$($doc),+],
                    format: Format::$format,
                    class: Class::$class,
                    operands: &[$((stringify!($operand), Constraint::$constraint)),*],
                    result: Constraint::$result,
                    effect: Effect::$effect,
                    origin: Origin::$origin,
                }),*];
                &TABLE[self as usize]
            }
        }
    };
}

opcodes! {
    // Memory. A lane that is off touches no memory and never traps.

    /// Lane `i` is element `i` of the array at `address + offset`, extended as the access says.
    Load = load<Data>(address: I64) -> Same, Special Loads Stock;
    /// Writes `value[i]` to element `i` of the array at `address + offset`, truncated as the
    /// access says.
    Store = store<Data>(value: Same, address: I64) -> Nothing, Special Stores Stock;
    /// Lane `i` is element `i` of the array at `address` where `mask[i]` is on. Elsewhere it is
    /// `passthru[i]`, or zero without a passthru.
    MaskedLoad = masked_load<Data>(address: I64, mask: Mask, passthru: Passthru)
        -> Same, Special Loads New;
    /// Writes `value[i]` to element `i` of the array at `address` where `mask[i]` is on.
    MaskedStore = masked_store<Data>(value: Same, address: I64, mask: Mask)
        -> Nothing, Special Stores New;
    /// Lane `i` is the element at `addresses[i]` where `mask[i]` is on. Elsewhere it is
    /// `passthru[i]`, or zero without a passthru.
    MaskedGather = masked_gather<Data>(addresses: Addresses, mask: Mask, passthru: Passthru)
        -> Same, Special Loads New;
    /// Writes `value[i]` to `addresses[i]` where `mask[i]` is on, lowest lane first.
    MaskedScatter = masked_scatter<Data>(value: Same, addresses: Addresses, mask: Mask)
        -> Nothing, Special Stores New;
    /// Reads records of `n` fields, for `n` from 2 to 4. Lane `i` of result `k` is element
    /// `n * i + k` of the array at `address` where `mask[i]` is on, and zero elsewhere.
    MaskedLoadGroup = masked_load_group<Data>(address: I64, mask: Mask)
        -> Group, Special Loads New;
    /// Writes records of `n` fields, for `n` from 2 to 4. Lane `i` of value `k` goes to element
    /// `n * i + k` of the array at `address` where `mask[i]` is on.
    MaskedStoreGroup = masked_store_group<Data>(values: Group, address: I64, mask: Mask)
        -> Nothing, Special Stores New;

    // Masks.

    /// Every lane is on.
    MaskTrue = mask_true<Mask>() -> Same, Plain Pure New;
    /// Every lane is off.
    MaskFalse = mask_false<Mask>() -> Same, Plain Pure New;
    /// Lane `i` is bit `i` of the immediate. The type is fixed.
    MaskConst = mask_const<Mask>() -> Same, Special Pure New;
    /// Lane `i` is on if `index + i < limit`, unsigned and with no wrap.
    LaneMask = lane_mask<Mask>(index: ScalarInt, limit: Previous) -> Same, Plain Pure New;
    /// Lane `i` is on if the condition holds of `a[i]` and `b[i]`.
    MaskIcmp = mask_icmp<Int>(a: Same, b: Same) -> Mask, Special Pure New;
    /// Lane `i` is on if the condition holds of `a[i]` and `b[i]`.
    MaskFcmp = mask_fcmp<Float>(a: Same, b: Same) -> Mask, Special Pure New;
    /// Lane `i` is `a[i]` where `mask[i]` is on, and `b[i]` elsewhere.
    MaskSelect = mask_select<Any>(mask: Mask, a: Same, b: Same) -> Same, Lanewise Pure New;
    /// All of `a` if `condition` is not zero, and all of `b` otherwise.
    Select = select<Any>(condition: ScalarInt, a: Same, b: Same) -> Same, Plain Pure Stock;
    /// 1 if some lane is on, and 0 otherwise.
    MaskAny = mask_any<Mask>(mask: Same) -> I8, Plain Pure New;
    /// 1 if every lane is on, and 0 otherwise.
    MaskAll = mask_all<Mask>(mask: Same) -> I8, Plain Pure New;
    /// The index of the lowest lane that is on, or the lane count if none is.
    MaskFirst = mask_first<Mask>(mask: Same) -> I64, Plain Pure New;
    /// The number of lanes that are on.
    MaskCount = mask_count<Mask>(mask: Same) -> I64, Plain Pure New;
    /// Lane `i` is -1 where `mask[i]` is on, and 0 elsewhere.
    MaskToInt = mask_to_int<Int>(mask: Mask) -> Same, Lanewise Pure New;
    /// Lane `i` is on if `a[i]` is not zero.
    MaskFromInt = mask_from_int<Int>(a: Same) -> Mask, Lanewise Pure New;
    /// Bit `k` is `mask[first + k]`, or 0 past the last lane. `first` is unsigned, and
    /// the sum does not wrap.
    MaskToBits = mask_to_bits<Mask>(mask: Same, first: I64) -> I64, Plain Pure New;
    /// Lane `first + k` is bit `k` of `bits`, and other lanes are off. `first` is unsigned, and
    /// the sum does not wrap.
    MaskFromBits = mask_from_bits<Mask>(bits: I64, first: I64) -> Same, Plain Pure New;

    // Lanes.

    /// The factor by which a scalable type's lane count exceeds the one in its name.
    Vscale = vscale<ScalarInt>() -> Same, Plain Pure New;
    /// Every lane is `scalar`.
    Splat = splat<Data>(scalar: Lane) -> Same, Plain Pure Stock;
    /// Lane `i` is `i`.
    StepVector = step_vector<Int>() -> Same, Plain Pure New;
    /// `a[index]`, or the last lane if the unsigned `index` is past it.
    ExtractLane = extract_lane<Data>(a: Same, index: I64) -> Lane, Plain Pure New;
    /// `a` with `scalar` in lane `index`, or unchanged if the unsigned `index` is past the end.
    InsertLane = insert_lane<Data>(a: Same, scalar: Lane, index: I64) -> Same, Plain Pure New;
    /// The last lane of `a`.
    ExtractLast = extract_last<Data>(a: Same) -> Lane, Plain Pure New;
    /// The highest lane of `a` where `mask` is on, or `fallback` if there is none.
    ExtractLastActive = extract_last_active<Data>(a: Same, mask: Mask, fallback: Lane)
        -> Lane, Plain Pure New;
    /// The lanes of `a`, last first.
    Reverse = reverse<Any>(a: Same) -> Same, Plain Pure New;
    /// The first half of `a[0], b[0], a[1], b[1], ...`.
    InterleaveLow = interleave_low<Any>(a: Same, b: Same) -> Same, Plain Pure New;
    /// The second half of `a[0], b[0], a[1], b[1], ...`.
    InterleaveHigh = interleave_high<Any>(a: Same, b: Same) -> Same, Plain Pure New;
    /// The even lanes of `a`, then those of `b`.
    DeinterleaveEven = deinterleave_even<Any>(a: Same, b: Same) -> Same, Plain Pure New;
    /// The odd lanes of `a`, then those of `b`.
    DeinterleaveOdd = deinterleave_odd<Any>(a: Same, b: Same) -> Same, Plain Pure New;
    /// The lanes of `a` from lane `offset` on, then the first lanes of `b`. A negative `offset`
    /// counts from the end of `a`. For `N` lanes when `vscale` is 1, `-N <= offset < N`.
    Splice = splice<Any>(a: Same, b: Same) -> Same, Special Pure New;
    /// The lanes of `a` where `mask` is on, in order, then zeros.
    Compress = compress<Data>(a: Same, mask: Mask) -> Same, Plain Pure New;
    /// The 128 bits of `segment`, as often as they fit.
    Repeat = repeat<Data>(segment: Segment) -> Same, Plain Pure New;
    /// The 128 bits of `a` that start at bit `128 * index`, or the last 128 if the unsigned `index`
    /// is past them.
    ExtractSegment = extract_segment<Data>(a: Same, index: I64) -> Segment, Plain Pure New;
    /// The lanes fall into groups of `n`, the number of picks. Lane `i` of a group is lane
    /// `picks[i]` of that group in `a`, or lane `picks[i] - n` of that group in `b`. `n` is a power
    /// of two from 2 to the lane count, and a group of a scalable vector has at most 128 bits.
    ShuffleLanes = shuffle_lanes<Data>(a: Same, b: Same) -> Same, Special Pure New;
    /// Within each 128 bits, byte `i` is `a[indices[i]]`, or 0 if that unsigned index is over 15.
    SwizzleSegments = swizzle_segments<Bytes>(a: Same, indices: Same) -> Same, Plain Pure New;
    /// Lane `i` is `a[indices[i]]`, or 0 if that unsigned index is past the last lane.
    Permute = permute<Data>(a: Same, indices: Indices) -> Same, Plain Pure New;
    /// Lane `i` is the unsigned byte number `indices[i]` of the tables, one after another, or 0 if
    /// that unsigned index is past their end.
    Lookup = lookup<Int>(indices: Same, tables: Tables) -> Same, Special Pure New;

    // Integer arithmetic.

    /// Lane `i` is `a[i] + b[i]`, wrapping.
    Iadd = iadd<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] - b[i]`, wrapping.
    Isub = isub<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] * b[i]`, wrapping.
    Imul = imul<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `-a[i]`, wrapping.
    Ineg = ineg<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the magnitude of the signed `a[i]`, wrapping.
    Iabs = iabs<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the lesser of `a[i]` and `b[i]`, signed.
    Smin = smin<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the greater of `a[i]` and `b[i]`, signed.
    Smax = smax<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the lesser of `a[i]` and `b[i]`, unsigned.
    Umin = umin<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the greater of `a[i]` and `b[i]`, unsigned.
    Umax = umax<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] + b[i]`, clamped to the signed range.
    SaddSat = sadd_sat<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] + b[i]`, clamped to the unsigned range.
    UaddSat = uadd_sat<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] - b[i]`, clamped to the signed range.
    SsubSat = ssub_sat<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] - b[i]`, clamped to the unsigned range.
    UsubSat = usub_sat<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `(a[i] + b[i] + 1) / 2`, unsigned and with no wrap.
    AvgRound = avg_round<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the high half of the signed product `a[i] * b[i]`.
    Smulhi = smulhi<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the high half of the unsigned product `a[i] * b[i]`.
    Umulhi = umulhi<Int>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// For lanes of `w` bits, lane `i` is `(a[i] * b[i] + (1 << (w - 2))) >> (w - 1)`, clamped to
    /// the signed range.
    SqmulRoundSat = sqmul_round_sat<FixedPoint>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the signed `a[i] / b[i]`. Traps with `int_divz` if any divisor is zero, and
    /// otherwise with `int_ovf` if any lane overflows.
    Sdiv = sdiv<Int>(a: Same, b: Same) -> Same, Lanewise Traps Stock;
    /// Lane `i` is the unsigned `a[i] / b[i]`. Traps with `int_divz` if any divisor is zero.
    Udiv = udiv<Int>(a: Same, b: Same) -> Same, Lanewise Traps Stock;
    /// Lane `i` is the signed `a[i] % b[i]`. Traps with `int_divz` if any divisor is zero.
    Srem = srem<Int>(a: Same, b: Same) -> Same, Lanewise Traps Stock;
    /// Lane `i` is the unsigned `a[i] % b[i]`. Traps with `int_divz` if any divisor is zero.
    Urem = urem<Int>(a: Same, b: Same) -> Same, Lanewise Traps Stock;
    /// Where `a` and `b` have `n` times the lanes of `sum`, lane `i` is `sum[i]` plus the signed
    /// products `a[n * i + k] * b[n * i + k]` for `k` below `n`, wrapping. `n` is 2 or 4.
    Sdot = sdot<WideInt>(sum: Same, a: Subdivided, b: Previous) -> Same, Plain Pure New;
    /// Where `a` and `b` have `n` times the lanes of `sum`, lane `i` is `sum[i]` plus the unsigned
    /// products `a[n * i + k] * b[n * i + k]` for `k` below `n`, wrapping. `n` is 2 or 4.
    Udot = udot<WideInt>(sum: Same, a: Subdivided, b: Previous) -> Same, Plain Pure New;

    // Bits. A shift or rotation takes its amount modulo the lane width.

    /// Lane `i` is `a[i] & b[i]`.
    Band = band<Any>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] | b[i]`.
    Bor = bor<Any>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] ^ b[i]`.
    Bxor = bxor<Any>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `!a[i]`.
    Bnot = bnot<Any>(a: Same) -> Same, Lanewise Pure Stock;
    /// Each bit is from `a` where that of `bits` is set, and from `b` elsewhere.
    Bitselect = bitselect<Data>(bits: Same, a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` shifted left by `amount[i]`, or by a scalar `amount`.
    Ishl = ishl<Int>(a: Same, amount: Amount) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` shifted right, unsigned, by `amount[i]`, or by a scalar `amount`.
    Ushr = ushr<Int>(a: Same, amount: Amount) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` shifted right, signed, by `amount[i]`, or by a scalar `amount`.
    Sshr = sshr<Int>(a: Same, amount: Amount) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rotated left by `amount[i]`, or by a scalar `amount`.
    Rotl = rotl<Int>(a: Same, amount: Amount) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rotated right by `amount[i]`, or by a scalar `amount`.
    Rotr = rotr<Int>(a: Same, amount: Amount) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the number of leading zeros of `a[i]`.
    Clz = clz<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the number of bits after the sign of `a[i]` that equal it.
    Cls = cls<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the number of trailing zeros of `a[i]`.
    Ctz = ctz<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the number of ones in `a[i]`.
    Popcnt = popcnt<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` with its bits reversed.
    Bitrev = bitrev<Int>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` with its bytes reversed.
    Bswap = bswap<WideInt>(a: Same) -> Same, Lanewise Pure Stock;

    // Float arithmetic, rounding to nearest even.

    /// Lane `i` is `a[i] + b[i]`.
    Fadd = fadd<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] - b[i]`.
    Fsub = fsub<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] * b[i]`.
    Fmul = fmul<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] / b[i]`.
    Fdiv = fdiv<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i] * b[i] + c[i]`, rounded once.
    Fma = fma<Float>(a: Same, b: Same, c: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the lesser of `a[i]` and `b[i]`, or NaN if either is. -0 is less than +0.
    Fmin = fmin<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the greater of `a[i]` and `b[i]`, or NaN if either is. -0 is less than +0.
    Fmax = fmax<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` with the sign of `b[i]`.
    Fcopysign = fcopysign<Float>(a: Same, b: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` with its sign flipped.
    Fneg = fneg<Float>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` with its sign cleared.
    Fabs = fabs<Float>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the square root of `a[i]`.
    Sqrt = sqrt<Float>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rounded up to an integer.
    Ceil = ceil<Float>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rounded down to an integer.
    Floor = floor<Float>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rounded toward zero to an integer.
    Trunc = trunc<Float>(a: Same) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rounded to the nearest integer, ties to even.
    Nearest = nearest<Float>(a: Same) -> Same, Lanewise Pure Stock;

    // Math functions, on scalars too. Each is within 2 ULP, and has C99's special cases.

    /// Lane `i` is e to the power `a[i]`.
    Exp = exp<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is 2 to the power `a[i]`.
    Exp2 = exp2<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is `exp(a[i]) - 1`, accurately near zero.
    Expm1 = expm1<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the natural logarithm of `a[i]`.
    Log = log<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the logarithm of `a[i]` to base 2.
    Log2 = log2<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the logarithm of `a[i]` to base 10.
    Log10 = log10<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is `log(1 + a[i])`, accurately near zero.
    Log1p = log1p<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is `a[i]` to the power `b[i]`.
    Pow = pow<Real>(a: Same, b: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the cube root of `a[i]`.
    Cbrt = cbrt<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the sine of `a[i]` radians.
    Sin = sin<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the cosine of `a[i]` radians.
    Cos = cos<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the tangent of `a[i]` radians.
    Tan = tan<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the angle from -π/2 to π/2 whose sine is `a[i]`.
    Asin = asin<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the angle from 0 to π whose cosine is `a[i]`.
    Acos = acos<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the angle from -π/2 to π/2 whose tangent is `a[i]`.
    Atan = atan<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the angle from -π to π of the point `(x[i], y[i])`.
    Atan2 = atan2<Real>(y: Same, x: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the hyperbolic sine of `a[i]`.
    Sinh = sinh<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the hyperbolic cosine of `a[i]`.
    Cosh = cosh<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the hyperbolic tangent of `a[i]`.
    Tanh = tanh<Real>(a: Same) -> Same, Lanewise Pure New;
    /// Lane `i` is the error function of `a[i]`.
    Erf = erf<Real>(a: Same) -> Same, Lanewise Pure New;

    // Conversions.

    /// Lane `i` is `a[i]`, sign-extended.
    Sextend = sextend<Int>(a: Narrower) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]`, zero-extended.
    Uextend = uextend<Int>(a: Narrower) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the low bits of `a[i]`.
    Ireduce = ireduce<Int>(a: Wider) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the signed `a[i]`, clamped to the result's signed range.
    SnarrowSat = snarrow_sat<Int>(a: Wider) -> Same, Lanewise Pure New;
    /// Lane `i` is the signed `a[i]`, clamped to the result's unsigned range.
    UnarrowSat = unarrow_sat<Int>(a: Wider) -> Same, Lanewise Pure New;
    /// Lane `i` is the unsigned `a[i]`, clamped to the result's unsigned range.
    UunarrowSat = uunarrow_sat<Int>(a: Wider) -> Same, Lanewise Pure New;
    /// Lane `i` is `a[i]`, exactly: `f16` to `f32`, or `f32` to `f64`.
    Fpromote = fpromote<AnyFloat>(a: Narrower) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]`, rounded: `f32` to `f16`, or `f64` to `f32`.
    Fdemote = fdemote<AnyFloat>(a: Wider) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the float nearest to the signed `a[i]`.
    FcvtFromSint = fcvt_from_sint<Float>(a: Ints) -> Same, Lanewise Pure Stock;
    /// Lane `i` is the float nearest to the unsigned `a[i]`.
    FcvtFromUint = fcvt_from_uint<Float>(a: Ints) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rounded toward zero, signed. Traps with `bad_toint` if any lane is
    /// NaN, and otherwise with `int_ovf` if any is out of range.
    FcvtToSint = fcvt_to_sint<Int>(a: Floats) -> Same, Lanewise Traps Stock;
    /// Lane `i` is `a[i]` rounded toward zero, unsigned. Traps with `bad_toint` if any lane is
    /// NaN, and otherwise with `int_ovf` if any is out of range.
    FcvtToUint = fcvt_to_uint<Int>(a: Floats) -> Same, Lanewise Traps Stock;
    /// Lane `i` is `a[i]` rounded toward zero and clamped to the signed range. NaN gives 0.
    FcvtToSintSat = fcvt_to_sint_sat<Int>(a: Floats) -> Same, Lanewise Pure Stock;
    /// Lane `i` is `a[i]` rounded toward zero and clamped to the unsigned range. NaN gives 0.
    FcvtToUintSat = fcvt_to_uint_sat<Int>(a: Floats) -> Same, Lanewise Pure Stock;
    /// The bits of `a`, with lane 0 as the least significant.
    Bitcast = bitcast<Data>(a: SameBits) -> Same, Plain Pure Stock;

    // Reductions, over the lanes where the mask is on.

    /// The active lanes' wrapping sum, or 0 if no lane is on.
    ReduceAdd = reduce_add<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' signed minimum, or the greatest signed value if no lane is on.
    ReduceSmin = reduce_smin<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' signed maximum, or the least signed value if no lane is on.
    ReduceSmax = reduce_smax<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' unsigned minimum, or the greatest unsigned value if no lane is on.
    ReduceUmin = reduce_umin<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' unsigned maximum, or 0 if no lane is on.
    ReduceUmax = reduce_umax<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' bitwise and, or all ones if no lane is on.
    ReduceAnd = reduce_and<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' bitwise or, or 0 if no lane is on.
    ReduceOr = reduce_or<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' bitwise exclusive or, or 0 if no lane is on.
    ReduceXor = reduce_xor<Int>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' `fmin`, or +infinity if no lane is on.
    ReduceFmin = reduce_fmin<Float>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' `fmax`, or -infinity if no lane is on.
    ReduceFmax = reduce_fmax<Float>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// The active lanes' sum in an order that the target picks, or a zero of either sign if no lane is on.
    ReduceFadd = reduce_fadd<Float>(a: Same, mask: Mask) -> Lane, Plain Pure New;
    /// `sum` with each active lane added to it, lowest lane first.
    ReduceFaddOrdered = reduce_fadd_ordered<Float>(sum: Lane, a: Same, mask: Mask)
        -> Lane, Plain Pure New;

    // Legalization.

    /// The lanes of `low`, then those of `high`.
    Concat = concat<Any>(low: Unchecked, high: Unchecked) -> Same, Plain Pure Internal;
    /// The first half of the lanes of `a`.
    HalfLow = half_low<Any>(a: Unchecked) -> Same, Plain Pure Internal;
    /// The second half of the lanes of `a`.
    HalfHigh = half_high<Any>(a: Unchecked) -> Same, Plain Pure Internal;
    /// Lane `i` has `a[i]` in its low bits, and anything above them.
    AnyExtend = any_extend<Int>(a: Narrower) -> Same, Lanewise Pure Internal;
    /// The register that holds `a`, under another type. An unpacked float lies in the low
    /// bits of its container.
    Reinterpret = reinterpret<Data>(a: Unchecked) -> Same, Plain Pure Internal;
    /// The first half of the lanes of `a`, sign-extended to twice their width.
    SunpackLow = sunpack_low<WideInt>(a: Unchecked) -> Same, Plain Pure Internal;
    /// The second half of the lanes of `a`, sign-extended to twice their width.
    SunpackHigh = sunpack_high<WideInt>(a: Unchecked) -> Same, Plain Pure Internal;
    /// The first half of the lanes of `a`, zero-extended to twice their width.
    UunpackLow = uunpack_low<WideInt>(a: Unchecked) -> Same, Plain Pure Internal;
    /// The second half of the lanes of `a`, zero-extended to twice their width.
    UunpackHigh = uunpack_high<WideInt>(a: Unchecked) -> Same, Plain Pure Internal;
    /// The lanes of `low`, then those of `high`, truncated to half their width.
    Pack = pack<Int>(low: Unchecked, high: Unchecked) -> Same, Plain Pure Internal;
    /// `sdiv` that never traps: a lane that would holds anything.
    SdivUnchecked = sdiv_unchecked<Int>(a: Same, b: Same) -> Same, Lanewise Pure Internal;
    /// `udiv` that never traps: a lane that would holds anything.
    UdivUnchecked = udiv_unchecked<Int>(a: Same, b: Same) -> Same, Lanewise Pure Internal;
    /// The lanes of `a`, as the fixed or scalable type that has as many at the target's `vscale`.
    Retype = retype<Any>(a: Unchecked) -> Same, Plain Pure Internal;
}
