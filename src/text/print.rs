//! The printer. Cranelift writes the function, and we respell what is ours.

use super::spelling::{EXTENSIONS, SCALES, SIGNS, keyword, typing_operand};
use crate::ir::{self, Addresses, Def, Extension, Node, Op, VectorType, View};
use core::fmt::{self, Write};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::immediates::Offset32;
use cranelift_codegen::ir::instructions::CallInfo;
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{Block, ConstantData, Function, Inst, SigRef, Type, Value, ValueDef};
use cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};
use rustc_hash::FxHashSet;

/// Shows `func` in the text form, which parses again.
///
/// A `Function`'s own `Display` shows how our types and operations are carried instead. A
/// function that does not verify is shown as far as Cranelift's printer can, and may not parse.
pub fn display(func: &Function) -> impl fmt::Display {
    fmt::from_fn(|f| {
        let mut text = String::new();
        decorate_function(&mut Writer { signatures: shown_signatures(func) }, &mut text, func)?;
        f.write_str(&ir::respell_types(&text))
    })
}

/// One instruction, with no source location or comment, if it is in `func`.
pub(super) fn instruction(func: &Function, inst: Inst) -> Option<String> {
    func.layout.inst_block(inst)?;
    if !func.dfg.inst_values(inst).all(|value| func.dfg.value_is_valid(value)) {
        return None;
    }
    let mut text = func.dfg.display_inst(inst).to_string();
    respell_operation(&mut text, func, inst);
    let code = text.split(';').next()?;
    Some(ir::respell_types(code.trim()))
}

/// The signatures to show. Ours leave gaps, which the parser fills, so beside our operations they
/// are only those that something else refers to.
fn shown_signatures(func: &Function) -> FxHashSet<SigRef> {
    let dfg = &func.dfg;
    if !dfg.ext_funcs.values().any(ir::is_carrier) {
        return dfg.signatures.keys().collect();
    }
    let callees = dfg.ext_funcs.values().filter(|callee| !ir::is_carrier(callee));
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let explicit = insts.filter_map(|inst| {
        match dfg.insts[inst].analyze_call(&dfg.value_lists, &dfg.exception_tables) {
            CallInfo::DirectWithSig(_, signature, _) | CallInfo::Indirect(signature, _) => {
                Some(signature)
            }
            CallInfo::Direct(..) | CallInfo::NotACall => None,
        }
    });
    callees.map(|callee| callee.signature).chain(explicit).collect()
}

struct Writer {
    signatures: FxHashSet<SigRef>,
}

impl FuncWriter for Writer {
    fn write_preamble(&mut self, w: &mut dyn Write, func: &Function) -> Result<bool, fmt::Error> {
        let mut text = String::new();
        self.super_preamble(&mut text, func)?;
        w.write_str(&text)?;
        Ok(!text.is_empty())
    }

    fn write_entity_definition(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        entity: AnyEntity,
        value: &dyn fmt::Display,
    ) -> fmt::Result {
        match entity {
            AnyEntity::SigRef(signature) if !self.signatures.contains(&signature) => Ok(()),
            AnyEntity::FuncRef(callee) if ir::is_carrier(&func.dfg.ext_funcs[callee]) => Ok(()),
            AnyEntity::Constant(handle) => match long_constant(func.dfg.constants.get(handle)) {
                Some(typed) => self.super_entity_definition(w, func, entity, &typed),
                None => self.super_entity_definition(w, func, entity, value),
            },
            _ => self.super_entity_definition(w, func, entity, value),
        }
    }

    fn write_block_header(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        block: Block,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_block_header(w, func, block, indent)
    }

    fn write_instruction(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        aliases: &SecondaryMap<Value, Vec<Value>>,
        inst: Inst,
        indent: usize,
    ) -> fmt::Result {
        let mut text = String::new();
        PlainWriter.write_instruction(&mut text, func, aliases, inst, indent)?;
        respell_operation(&mut text, func, inst);
        w.write_str(&text)
    }
}

/// Spells a constant with a type, if it is too long for Cranelift to read as one number.
fn long_constant(data: &ConstantData) -> Option<String> {
    let bytes = Some(data.as_slice()).filter(|bytes| bytes.len() > I128.bytes() as usize)?;
    let filled = |lane: Type| {
        let ty = lane.by(bytes.len() as u32 / lane.bytes())?;
        (ty.bytes() as usize == bytes.len()).then_some(ty)
    };
    // Only a mask is longer than any vector of `i64`, and it can only be empty.
    if bytes.iter().all(|&byte| byte == 0) {
        return Some(format!("{} 0x00", filled(I64).or(filled(I128))?));
    }
    let lanes = bytes.as_chunks().0.iter().map(|&lane| format!("{:#x}", u64::from_le_bytes(lane)));
    Some(format!("{} [{}]", filled(I64)?, lanes.collect::<Vec<_>>().join(" ")))
}

/// If `inst` is one of our operations, replaces `call fn0(..)` in Cranelift's text of it.
/// The source location, results, comment and aliases around that stay.
fn respell_operation(text: &mut String, func: &Function, inst: Inst) {
    if let Some(def) = func.dfg.vector_def(inst)
        && let Some(op) = def.node.op()
        && let (Some(start), Some(end)) = (text.find("call"), text.find(')'))
    {
        // The view resolves aliases, but the text shows what is there.
        let mut written = func.dfg.inst_args(inst).iter().copied();
        let node = def.node.map_operands(|resolved| written.next().unwrap_or(resolved));
        let operation = Operation { func, inst, op, def: Def { node, ..def } };
        text.replace_range(start..=end, &operation.to_string());
    }
}

struct Operation<'a> {
    func: &'a Function,
    inst: Inst,
    op: Op,
    def: Def,
}

impl Operation<'_> {
    /// As in CLIF, only an operand defined in the same block is sure to have been read already.
    fn is_local(&self, value: Value) -> bool {
        let block = match self.func.dfg.value_def(value) {
            ValueDef::Result(inst, _) => self.func.layout.inst_block(inst),
            ValueDef::Param(block, _) => Some(block),
            ValueDef::Union(..) => None,
        };
        block == self.func.layout.inst_block(self.inst)
    }

    fn write_opcode(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.op.info().name)?;
        let ty = match typing_operand(self.op).map(|i| self.def.node.operands()[i]) {
            Some(operand) if self.is_local(operand) => return Ok(()),
            Some(operand) => self.func.dfg.value_type(operand),
            None => self.def.ty,
        };
        write!(f, ".{}", ty.name())
    }

    /// Writes what comes between the opcode and the operands.
    fn write_modifiers(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ty = self.def.ty;
        if let Some(access) = self.def.node.access() {
            write!(f, "{}", access.flags)?;
            if access.extension != Extension::None || access.memory != ty.lane_type() {
                write!(f, " {}.{}", keyword(&EXTENSIONS, access.extension), access.memory.name())?;
            }
        }
        match self.def.node {
            Node::IntCompare { cc, .. } => write!(f, " {cc}"),
            Node::FloatCompare { cc, .. } => write!(f, " {cc}"),
            Node::Unary { op: Op::Bitcast, a }
                if self.func.dfg.value_type(a).lane_count() != ty.lane_count() =>
            {
                f.write_str(" little")
            }
            _ => Ok(()),
        }
    }

    fn operands(&self) -> Vec<String> {
        let node = self.def.node;
        let mut operands: Vec<_> = node.operands().iter().map(Value::to_string).collect();
        match node {
            Node::MaskConst { bits } => operands.push(format!("{bits:#x}")),
            Node::Splice { offset, .. } => operands.push(offset.to_string()),
            Node::Shuffle { picks, .. } => operands.push(picks.to_string()),
            Node::Load { offset, .. } => operands[0] += &Offset32::new(offset).to_string(),
            Node::Store { offset, .. } => operands[1] += &Offset32::new(offset).to_string(),
            Node::Gather { addresses, .. } => join_index(&mut operands, 0, addresses),
            Node::Scatter { addresses, .. } => join_index(&mut operands, 1, addresses),
            _ => {}
        }
        operands
    }
}

/// Makes one operand of a base, at `position`, and the index after it.
fn join_index(operands: &mut Vec<String>, position: usize, addresses: Addresses) {
    if let Addresses::Indexed { base, index, sign, scale } = addresses {
        let (sign, scale) = (keyword(&SIGNS, sign), keyword(&SCALES, scale));
        operands[position] = format!("{base}[{sign} {scale} {index}]");
        operands.remove(position + 1);
    }
}

impl fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write_opcode(f)?;
        self.write_modifiers(f)?;
        let operands = self.operands();
        if operands.is_empty() { Ok(()) } else { write!(f, " {}", operands.join(", ")) }
    }
}
