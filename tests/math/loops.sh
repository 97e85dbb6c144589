#!/bin/sh
# Prints a scalar loop for each math function and type: `void exp_f32(a, b, out, count)`.
set -eu

for name in exp exp2 expm1 log log2 log10 log1p pow sin cos tan asin acos atan atan2 \
    sinh cosh tanh erf cbrt; do
    case $name in
        pow | atan2) operands='v12, v13' ;;
        *) operands=v12 ;;
    esac
    for bits in 32 64; do
        cat <<CLIF
function %${name}_f$bits(i64, i64, i64, i64) system_v {
block0(v0: i64, v1: i64, v2: i64, v3: i64):
    v4 = iconst.i64 0
    v5 = iconst.i64 1
    v6 = iconst.i64 $((bits / 8))
    jump block1(v4)
block1(v7: i64):
    v8 = imul v7, v6
    v9 = iadd v0, v8
    v10 = iadd v1, v8
    v11 = iadd v2, v8
    v12 = load.f$bits notrap readonly v9
    v13 = load.f$bits notrap readonly v10
    v14 = $name $operands
    store notrap v14, v11
    v15 = iadd v7, v5
    v16 = icmp ult v15, v3
    brif v16, block1(v15), block2
block2:
    return
}
CLIF
    done
done
