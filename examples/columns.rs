//! A small JIT for column expressions. It emits only scalar CLIF, and runs each query with the
//! vectorizer off and on.
//!
//! ```text
//! cargo run --example columns
//! ```

use cranelift_codegen::Context;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, I8, I32, I64};
use cranelift_codegen::ir::{AbiParam, Block, Function, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_scalable::{Options, ScalableModule, VectorizeOptions};
use std::error::Error;
use std::time::{Duration, Instant};

const ROWS: usize = 50_000;

#[derive(Clone, Copy)]
enum Column {
    Price,
    Tax,
    Quantity,
}

/// A 32-bit integer that is computed from a row.
enum Expr {
    Column(Column),
    Constant(u32),
    /// A sum that fails the query if it overflows.
    CheckedAdd(&'static Expr, &'static Expr),
    Multiply(&'static Expr, &'static Expr),
    Less(&'static Expr, &'static Expr),
    /// One of libm's functions on `f32`, with its result in thousandths.
    Call(&'static str, &'static Expr),
    /// Whether the price is not null.
    HasPrice,
}

enum Output {
    Sum(Expr),
    /// The numbers of the rows, as a selection vector.
    Rows,
}

struct Query {
    text: &'static str,
    /// Each is evaluated only in the rows that pass those before it.
    filters: &'static [Expr],
    output: Output,
}

const PRICE: Expr = Expr::Column(Column::Price);
const QUANTITY: Expr = Expr::Column(Column::Quantity);
const QUERIES: [Query; 3] = [
    Query {
        text: "SELECT sum(price * quantity) WHERE quantity < 24",
        filters: &[Expr::Less(&QUANTITY, &Expr::Constant(24))],
        output: Output::Sum(Expr::Multiply(&PRICE, &QUANTITY)),
    },
    Query {
        text: "SELECT row WHERE price IS NOT NULL AND price + tax < 5500",
        filters: &[
            Expr::HasPrice,
            Expr::Less(
                &Expr::CheckedAdd(&PRICE, &Expr::Column(Column::Tax)),
                &Expr::Constant(5500),
            ),
        ],
        output: Output::Rows,
    },
    Query {
        text: "SELECT sum(1000 * log1p(price))",
        filters: &[],
        output: Output::Sum(Expr::Call("log1pf", &PRICE)),
    },
];

/// Gives the sum or the number of rows, or -1 after an overflow.
type Compiled = unsafe extern "C" fn(
    columns: &[*const i32; 3],
    has_price: *const u8,
    rows: usize,
    selected: *mut u32,
) -> i64;

/// Emits the work of one row.
struct Row<'a, 'f> {
    b: &'a mut FunctionBuilder<'f>,
    module: &'a mut dyn Module,
    number: Value,
    columns: [Value; 3],
    has_price: Value,
    overflow: Block,
}

impl Row<'_, '_> {
    /// The address of the 32-bit element `index` of `array`.
    fn element(&mut self, array: Value, index: Value) -> Value {
        let size = self.b.ins().iconst(I64, 4);
        let offset = self.b.ins().imul(index, size);
        self.b.ins().iadd(array, offset)
    }

    /// Goes on in a new block if `condition` is as `expected`, and otherwise to `other`.
    fn require(&mut self, condition: Value, expected: bool, other: Block) {
        let next = self.b.create_block();
        let (taken, not_taken) = if expected { (next, other) } else { (other, next) };
        self.b.ins().brif(condition, taken, &[], not_taken, &[]);
        self.b.switch_to_block(next);
    }

    fn expr(&mut self, expr: &Expr) -> Value {
        match *expr {
            Expr::Column(column) => {
                let address = self.element(self.columns[column as usize], self.number);
                self.b.ins().load(I32, MemFlagsData::new(), address, 0)
            }
            Expr::Constant(value) => self.b.ins().iconst(I32, i64::from(value)),
            Expr::CheckedAdd(x, y) => {
                let (x, y) = (self.expr(x), self.expr(y));
                let (sum, overflows) = self.b.ins().sadd_overflow(x, y);
                self.require(overflows, false, self.overflow);
                sum
            }
            Expr::Multiply(x, y) => {
                let (x, y) = (self.expr(x), self.expr(y));
                self.b.ins().imul(x, y)
            }
            Expr::Less(x, y) => {
                let (x, y) = (self.expr(x), self.expr(y));
                self.b.ins().icmp(IntCC::SignedLessThan, x, y)
            }
            Expr::Call(name, x) => {
                let mut signature = self.module.make_signature();
                signature.params.push(AbiParam::new(F32));
                signature.returns.push(AbiParam::new(F32));
                let id = self.module.declare_function(name, Linkage::Import, &signature);
                let id = id.expect("each name has one signature");
                let callee = self.module.declare_func_in_func(id, self.b.func);
                let x = self.expr(x);
                let x = self.b.ins().fcvt_from_sint(F32, x);
                let call = self.b.ins().call(callee, &[x]);
                let (result, scale) = (self.b.inst_results(call)[0], self.b.ins().f32const(1000.0));
                let scaled = self.b.ins().fmul(result, scale);
                self.b.ins().fcvt_to_sint_sat(I32, scaled)
            }
            Expr::HasPrice => {
                let [one, three] = [1, 3].map(|value| self.b.ins().iconst(I8, value));
                let index = self.b.ins().ushr(self.number, three);
                let address = self.b.ins().iadd(self.has_price, index);
                let byte = self.b.ins().load(I8, MemFlagsData::new(), address, 0);
                let shifted = self.b.ins().ushr(byte, self.number);
                self.b.ins().band(shifted, one)
            }
        }
    }
}

/// Builds a [`Compiled`].
fn build(query: &Query, module: &mut dyn Module) -> Function {
    let mut signature = module.make_signature();
    signature.params = vec![AbiParam::new(I64); 4];
    signature.returns = vec![AbiParam::new(I64)];
    let mut func = Function::with_name_signature(Default::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let [entry, header, next_row, done, overflow] = [(); 5].map(|()| b.create_block());
    let [counter, total] = [(); 2].map(|()| b.declare_var(I64));

    b.switch_to_block(entry);
    let [columns, has_price, rows, selected] = [(); 4].map(|()| b.append_block_param(entry, I64));
    let columns = [0, 8, 16].map(|offset| b.ins().load(I64, MemFlagsData::new(), columns, offset));
    let [zero, one] = [0, 1].map(|value| b.ins().iconst(I64, value));
    b.def_var(counter, zero);
    b.def_var(total, zero);
    b.ins().jump(header, &[]);

    b.switch_to_block(header);
    let (number, so_far) = (b.use_var(counter), b.use_var(total));
    let has_more = b.ins().icmp(IntCC::UnsignedLessThan, number, rows);
    let mut row = Row { b: &mut b, module, number, columns, has_price, overflow };
    row.require(has_more, true, done);
    for filter in query.filters {
        let passes = row.expr(filter);
        row.require(passes, true, next_row);
    }
    let term = match &query.output {
        Output::Sum(expr) => {
            let term = row.expr(expr);
            b.ins().sextend(I64, term)
        }
        Output::Rows => {
            let address = row.element(selected, so_far);
            b.ins().istore32(MemFlagsData::new(), number, address, 0);
            one
        }
    };
    let sum = b.ins().iadd(so_far, term);
    b.def_var(total, sum);
    b.ins().jump(next_row, &[]);

    b.switch_to_block(next_row);
    let next = b.ins().iadd(number, one);
    b.def_var(counter, next);
    b.ins().jump(header, &[]);

    b.switch_to_block(done);
    b.ins().return_(&[so_far]);
    b.switch_to_block(overflow);
    let failure = b.ins().iconst(I64, -1);
    b.ins().return_(&[failure]);
    b.seal_all_blocks();
    b.finalize(module.target_config());
    func
}

struct Table {
    columns: [Vec<i32>; 3],
    has_price: Vec<u8>,
}

impl Table {
    fn random() -> Self {
        let mut state = 1u64;
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % limit
        };
        let columns =
            [10_000, 1_000, 50].map(|limit| (0..ROWS).map(|_| below(limit) as i32).collect());
        let has_price =
            (0..ROWS.div_ceil(8)).map(|_| (below(256) | below(256) | below(256)) as u8).collect();
        Self { columns, has_price }
    }
}

/// What a query gave, and the least time that it took.
struct Measurement {
    result: (i64, Vec<u32>),
    time: Duration,
}

fn measure(query: &Query, table: &Table, vectorize: bool) -> Result<Measurement, Box<dyn Error>> {
    let mut options = Options::default();
    options.vectorize = vectorize.then(VectorizeOptions::default);
    // A call of `log1pf` becomes inline code, which gives the same bits in a scalar and a vector.
    options.math.libm_names = true;
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = ScalableModule::new(JITModule::new(builder), options)?;
    let mut context = Context::for_function(build(query, &mut module));
    let id = module.declare_function("query", Linkage::Local, &context.func.signature)?;
    module.define_function(id, &mut context)?;
    module.inner_mut().finalize_definitions()?;
    for remark in module.record(id).iter().flat_map(|record| &record.remarks) {
        println!("  {}: {remark}", module.target());
    }

    let code = module.inner().get_finalized_function(id);
    let columns = table.columns.each_ref().map(|column| column.as_ptr());
    let (mut result, mut selected, mut time) = (0, vec![0; ROWS], Duration::MAX);
    for _ in 0..50 {
        let start = Instant::now();
        // SAFETY: `build` gave the function this signature. It reads `ROWS` rows of the table,
        // and writes at most as many numbers.
        result = unsafe {
            let query = std::mem::transmute::<*const u8, Compiled>(code);
            query(&columns, table.has_price.as_ptr(), ROWS, selected.as_mut_ptr())
        };
        time = time.min(start.elapsed());
    }
    Ok(Measurement { result: (result, selected), time })
}

fn main() -> Result<(), Box<dyn Error>> {
    let table = Table::random();
    for query in &QUERIES {
        println!("{}", query.text);
        let (scalar, vector) = (measure(query, &table, false)?, measure(query, &table, true)?);
        if scalar.result != vector.result {
            return Err("the vectorized query gave another result".into());
        }
        let speed = scalar.time.div_duration_f64(vector.time);
        println!("  result {} from {ROWS} rows", scalar.result.0);
        println!(
            "  scalar {:.1?}, vectorized {:.1?}: {speed:.1}x as fast",
            scalar.time, vector.time
        );
    }
    Ok(())
}
