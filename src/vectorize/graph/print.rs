//! Shows expressions as text.

use super::{BOOL, Expr, Flags, Graph, Input, Kind, Load};
use core::cell::RefCell;
use core::fmt::{self, Display, Write};
use cranelift_codegen::ir::types::F32;

/// Names expressions as they are mentioned, and then lists the definitions of those.
///
/// Constants and inputs stand for themselves. The rest are numbered as in the graph.
pub(crate) struct Printer<'a> {
    graph: &'a Graph,
    mentioned: RefCell<Vec<Expr>>,
}

impl<'a> Printer<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, mentioned: RefCell::default() }
    }

    pub fn name(&self, expr: Expr) -> String {
        self.mentioned.borrow_mut().push(expr);
        self.leaf(expr).unwrap_or_else(|| expr.to_string())
    }

    /// ` if CONDITION`, unless that always holds.
    pub fn condition(&self, when: Expr) -> String {
        if self.graph.is_true(when) { String::new() } else { format!(" if {}", self.name(when)) }
    }

    /// A line for everything that has been mentioned, and for all that it needs.
    pub fn definitions(&self) -> String {
        let mut text = String::new();
        for expr in self.graph.reachable(self.mentioned.take(), |_| true) {
            if self.leaf(expr).is_none() {
                let ty = self.graph.ty(expr);
                let ty = if ty == BOOL { "bool".into() } else { ty.to_string() };
                let _ = writeln!(text, "    {expr}: {ty} = {}", self.definition(expr));
            }
        }
        text
    }

    fn leaf(&self, expr: Expr) -> Option<String> {
        let ty = self.graph.ty(expr);
        Some(match self.graph.kind(expr) {
            Kind::Const(bits) if ty == BOOL => (bits == 1).to_string(),
            Kind::Const(bits) if ty == F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Kind::Const(bits) if ty.is_float() => format!("{:?}", f64::from_bits(bits)),
            Kind::Const(_) => self.graph.as_const(expr)?.to_string(),
            Kind::Lanes => "lanes".into(),
            Kind::Carried(id) => id.to_string(),
            Kind::Local(id) | Kind::Input(Input::Local(id)) => id.to_string(),
            Kind::Input(Input::Outer(value)) => value.to_string(),
            Kind::Input(Input::Initial(id)) => format!("initial({id})"),
            Kind::Input(Input::Slot { slot, .. }) => slot.to_string(),
            Kind::Input(Input::Nullary(data)) => data.opcode().to_string(),
            Kind::Input(Input::ResumedMask) => "resumed".into(),
            Kind::Input(Input::PrimedLane) => "primed_lane".into(),
            Kind::Input(Input::KnownPage(slot)) => format!("page{slot}"),
            _ => return None,
        })
    }

    fn definition(&self, expr: Expr) -> String {
        let kind = self.graph.kind(expr);
        let operands: Vec<_> = kind.operands().into_iter().map(|it| self.name(it)).collect();
        let operation = match kind {
            Kind::Affine { .. } => return format!("{{{}}}", operands.join(", +, ")),
            Kind::Load(Load { when, flags, .. }) => {
                return format!("load{flags} {}{}", operands[0], self.condition(when));
            }
            Kind::Hoisted { flags, .. } => format!("load once{flags}"),
            Kind::Unary(op, ..) | Kind::Binary(op, ..) | Kind::Ternary(op, ..) => {
                op.info().name.into()
            }
            Kind::Icmp(cc, ..) => format!("icmp {cc}"),
            Kind::Fcmp(cc, ..) => format!("fcmp {cc}"),
            Kind::Cycle(_) => "cycle".into(),
            Kind::Call(callee, _) => format!("call {}", self.graph.callees[callee].func_ref),
            Kind::Across { op, .. } => op.info().name.into(),
            Kind::Serial(id, _) => format!("serial {id},"),
            Kind::Scan { op, id, .. } => format!("scan {} {id},", op.info().name),
            Kind::AtCursor(cursor, _) => format!("at_cursor {cursor},"),
            Kind::LaneBefore(_) => "lane_before".into(),
            Kind::Lookup(..) => "lookup".into(),
            Kind::Segment(op, ..) => op.to_string(),

            Kind::Const(_) | Kind::Input(_) | Kind::Lanes | Kind::Carried(_) | Kind::Local(_) => {
                format!("{kind:?}")
            }
        };
        format!("{operation} {}", operands.join(", "))
    }
}

/// Each flag after a space, as Cranelift shows them.
impl Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.to_stock(), if self.is_speculable() { " speculable" } else { "" })
    }
}
