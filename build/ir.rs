//! Generates code from the opcode table.

use crate::opcode_info::{Format, Origin};
use crate::opcodes::Op;

const ARITIES: [&str; 4] = ["Nullary", "Unary", "Binary", "Ternary"];

/// The operations that have nothing but operands.
fn plain_ops() -> impl Iterator<Item = Op> {
    Op::ALL.iter().copied().filter(|op| op.info().format != Format::Special)
}

fn operand_names(op: Op) -> Vec<&'static str> {
    op.info().operands.iter().map(|(name, _)| *name).collect()
}

/// A builder method for each plain operation, and a `doc!` macro for the others.
pub fn builder_methods() -> String {
    let doc = |op: Op| format!("{:?}", op.info().doc.join("\n"));

    let mut code = String::from("macro_rules! doc {\n");
    for &op in Op::ALL.iter().filter(|op| op.info().format == Format::Special) {
        code += &format!("    ({}) => {{ {} }};\n", op.info().name, doc(op));
    }
    code += "}\n\nimpl<'f, B: InstBuilderBase<'f>> VectorBuilder<'f, B> {\n";
    for op in plain_ops().filter(|op| op.info().origin != Origin::Internal) {
        let names = operand_names(op);
        let params: String = names.iter().map(|name| format!(", {name}: Value")).collect();
        let field = |(field, name)| {
            if field == name { format!(", {name}") } else { format!(", {field}: {name}") }
        };
        let fields: String =
            ["a", "b", "c"].into_iter().zip(names.iter().copied()).map(field).collect();
        let node = format!("Node::{} {{ op: Op::{op:?}{fields} }}", ARITIES[names.len()]);
        let (ty, body) = match op.info().controlling_operand() {
            Some(_) => ("", format!("self.inferred({node})")),
            None => (", ty: Type", format!("self.typed(ty, {node})")),
        };
        code += &format!("    #[doc = {}]\n", doc(op));
        code += &format!("    pub fn {}(self{ty}{params}) -> Value {{ {body} }}\n", op.info().name);
    }
    code + "}\n"
}

/// The mapping between our operations and the stock opcodes of the same names.
pub fn stock_opcodes() -> String {
    let stock = || Op::ALL.iter().filter(|op| op.info().origin == Origin::Stock);
    let to: String = stock().map(|op| format!("Op::{op:?} => Some(Opcode::{op:?}),\n")).collect();
    let from: String = stock().map(|op| format!("Opcode::{op:?} => Some(Op::{op:?}),\n")).collect();
    format!(
        "use cranelift_codegen::ir::Opcode;
        impl Op {{
            /// The stock opcode that this operation extends.
            pub fn stock(self) -> Option<Opcode> {{ match self {{ {to} _ => None }} }}
            /// The operation that extends a stock opcode.
            pub fn from_stock(opcode: Opcode) -> Option<Op> {{ match opcode {{ {from} _ => None }} }}
        }}"
    )
}

/// The `Op` enum, and for each plain operation a term that both matches and builds it.
pub fn isle_terms() -> String {
    let variants: Vec<_> = Op::ALL.iter().map(|op| format!("{op:?}")).collect();
    let mut code = format!("(type Op extern (enum {}))\n", variants.join(" "));
    // The math functions are expanded before any rule runs.
    for op in plain_ops().filter(|op| !op.is_math()) {
        let (name, operands) = (op.info().name, operand_names(op));
        let term = format!("({name} ty {})", operands.join(" "));
        let arity = ARITIES[operands.len()];
        let def = format!("(Def ty (Node.{arity} (Op.{op:?}) {}))", operands.join(" "));
        code += &format!("(decl pure {name} (Type{}) Def)\n", " Value".repeat(operands.len()));
        code += &format!("(extractor {term} {def})\n(rule {term} {def})\n");
    }
    code
}
