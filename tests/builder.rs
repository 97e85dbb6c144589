//! What only a builder can make: stock opcodes on our types, and every ill-typed instruction.

use cranelift_codegen::ir::instructions::InstructionFormat;
use cranelift_codegen::ir::types::{
    F32, F32X4, F32X8, F128, I8, I8X16, I16, I16X4, I32X4, I64, I128,
};
use cranelift_codegen::ir::{
    AbiParam, AliasRegion, Function, InstBuilder, MemFlagsData, Opcode, Type, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_scalable::interpret::{Datum, Interpreter, Outcome};
use cranelift_scalable::types::*;
use cranelift_scalable::{Access, Error, ErrorKind, VectorInstBuilder, text};

/// A function of one block, which returns what `body` gives.
fn build(
    params: &[Type],
    body: impl FnOnce(&mut FunctionBuilder, &[Value]) -> Vec<Value>,
) -> Function {
    let mut func = Function::new();
    func.signature.params.extend(params.iter().copied().map(AbiParam::new));
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut func, &mut context);
    let block = builder.create_block();
    builder.append_block_params_for_function_params(block);
    builder.switch_to_block(block);
    builder.seal_block(block);

    let args = builder.block_params(block).to_vec();
    let results = body(&mut builder, &args);
    builder.ins().return_(&results);
    func.signature.returns =
        results.iter().map(|&v| AbiParam::new(func.dfg.value_type(v))).collect();
    func
}

fn run(func: &Function, vscale: u32, args: &[Datum]) -> Result<Outcome, Error> {
    let mut interpreter = Interpreter::new(vscale)?;
    interpreter.add_function(func)?;
    interpreter.call(&func.name, args)
}

fn refusal(func: &Function) -> Error {
    Interpreter::new(1).unwrap().add_function(func).unwrap_err()
}

fn lanes(lanes: &[u64]) -> Datum {
    Datum::Lanes(lanes.to_vec())
}

#[test]
fn stock_opcodes_work_on_our_types() {
    let func = build(&[I16X2XN, I64], |builder, args| {
        let three = builder.ins().iconst(I16, 3);
        let threes = builder.ins().splat(I16X2XN, three);
        let sum = builder.ins().iadd(args[0], threes);
        let shifted = builder.ins().ishl(sum, args[1]);
        let wide = builder.ins().sextend(I32X2XN, shifted);
        vec![builder.ins().select(args[1], shifted, sum), wide]
    });
    let outcome = run(&func, 2, &[lanes(&[0, 1, 2, 0x4000]), Datum::Scalar(17)]).unwrap();
    let expected = vec![lanes(&[6, 8, 10, 0x8006]), lanes(&[6, 8, 10, 0xffff_8006])];
    assert_eq!(outcome, Outcome::Return(expected));
}

#[test]
fn a_variable_starts_as_zero() {
    for (ty, count) in
        [(I8X2XN, 6), (F16X4XN, 12), (I64X16XN, 48), (I1X4XN, 12), (I1X2, 2), (F32X8, 8)]
    {
        let func = build(&[], |builder, _| {
            let variable = builder.declare_var(ty);
            vec![builder.use_var(variable)]
        });
        assert_eq!(run(&func, 3, &[]).unwrap(), Outcome::Return(vec![lanes(&vec![0; count])]));
    }
}

#[test]
fn a_stock_access_is_taken_only_at_its_own_size() {
    let copy = |ty| {
        build(&[I64], |builder, args| {
            let value = builder.ins().load(ty, MemFlagsData::new(), args[0], 0);
            builder.ins().store(MemFlagsData::new(), value, args[0], 32);
            vec![]
        })
    };
    for ty in [I8.by(32).unwrap(), I1X4] {
        assert!(refusal(&copy(ty)).to_string().contains("a stock `load` cannot access"));
    }

    let (func, mut interpreter) = (copy(F32X8), Interpreter::new(4).unwrap());
    interpreter.add_function(&func).unwrap();
    let address = interpreter.allocate(&[[7; 32], [0; 32]].concat());
    interpreter.call(&func.name, &[Datum::Scalar(address.into())]).unwrap();
    assert_eq!(interpreter.memory(address, 64), Some(&[7; 64][..]));
    assert_eq!(interpreter.memory(address, 65), None);
}

#[test]
fn types_that_are_not_ours_are_refused() {
    let quads = build(&[F128.by(4).unwrap()], |_, args| args.to_vec());
    assert!(refusal(&quads).to_string().contains("no vector type f128x4"));
    let dynamic = build(&[I32X4.vector_to_dynamic().unwrap(), I1X4XN], |_, _| vec![]);
    assert_eq!(refusal(&dynamic).kind(), ErrorKind::Unsupported);
}

#[test]
fn accesses_that_no_text_can_spell_are_refused() {
    let foreign = MemFlagsData::new().with_alias_region(Some(AliasRegion::from_u32(3)));
    let of_vectors = Access::sign_extend(MemFlagsData::new(), I8X16);
    for (access, cause) in [(foreign.into(), "alias region"), (of_vectors, "cannot be extended")] {
        let func = build(&[I64], |builder, args| {
            vec![builder.ins().vector().load(I32X4XN, access, args[0], 0)]
        });
        let error = refusal(&func);
        assert!(error.to_string().contains(cause) && error.inst().is_some(), "{error}");
    }
}

#[test]
fn the_interpreter_refuses_bad_calls() {
    assert!(Interpreter::new(0).is_err() && Interpreter::new(17).is_err());
    let func = build(&[I64X2XN], |_, args| args.to_vec());
    for args in [&[][..], &[Datum::Scalar(0)], &[lanes(&[1, 2])]] {
        assert_eq!(run(&func, 2, args).unwrap_err().kind(), ErrorKind::Invalid);
    }

    let endless = build(&[], |builder, _| {
        let [spin, exit] = [builder.create_block(), builder.create_block()];
        builder.ins().jump(spin, &[]);
        builder.switch_to_block(spin);
        builder.ins().jump(spin, &[]);
        builder.switch_to_block(exit);
        vec![]
    });
    let mut interpreter = Interpreter::new(1).unwrap();
    interpreter.set_fuel(100);
    interpreter.add_function(&endless).unwrap();
    assert!(interpreter.call(&endless.name, &[]).unwrap_err().to_string().contains("fuel"));
}

/// Whatever the types, a stock instruction is refused with its place, or else it runs.
#[test]
fn no_mix_of_types_panics() {
    let types = [I8, I64, I128, F32, I8X16, I32X4, F32X4, I16X4, I32X4XN, F64X4XN, I1X2, I1X4XN];
    let pairs = || types.into_iter().flat_map(|a| types.map(|b| (a, b)));
    for &opcode in Opcode::all().iter().filter(|opcode| !opcode.is_call()) {
        let (format, allowed) = (opcode.format(), opcode.constraints().ctrl_typeset());
        // Cranelift's builder itself panics when it cannot derive a result's type.
        let can_build = |ty| allowed.is_none_or(|allowed| allowed.contains(ty));
        for (a, b) in pairs().filter(|&(a, _)| can_build(a)) {
            let func = build(&[a, b], |builder, args| {
                let (inst, dfg) = match format {
                    InstructionFormat::Unary => builder.ins().Unary(opcode, a, args[1]),
                    InstructionFormat::Binary => builder.ins().Binary(opcode, a, args[0], args[1]),
                    InstructionFormat::Ternary => {
                        builder.ins().Ternary(opcode, a, args[1], args[0], args[0])
                    }
                    _ => return vec![],
                };
                dfg.inst_results(inst).to_vec()
            });
            let ones = |ty: Type| match ty.lane_count() as usize {
                1 => Datum::Scalar(1),
                count => lanes(&vec![1; count]),
            };
            // At a `vscale` of 16, each type has as many lanes as its carrier.
            if let Err(error) = run(&func, 16, &[ones(a), ones(b)]) {
                assert!(error.inst().is_some(), "{}{error}", text::display(&func));
            }
        }
    }
}
