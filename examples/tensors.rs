//! A small JIT for tensor expressions. It emits plain nested loops, and runs each expression with
//! the vectorizer off and on. Every sum keeps its order, so the results are the same bits.
//!
//! ```text
//! cargo run --example tensors
//! ```

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_scalable::{Options, ScalableModule, VectorizeOptions};
use std::error::Error;
use std::time::{Duration, Instant};

/// No tensor below has more elements.
const ELEMENTS: usize = 1 << 16;

/// `out[..] = sum of a[..] * b[..]`, over the indices that `out` does not have.
struct Contraction {
    text: &'static str,
    /// The length of each index, the outermost loop's first.
    extents: &'static [i64],
    /// How many of those are indices of `out`. The rest are summed over.
    free: usize,
    /// For `out`, `a` and `b`, how many elements a step of each index moves.
    strides: [&'static [i64]; 3],
}

const CONTRACTIONS: [Contraction; 3] = [
    Contraction {
        text: "out[i, j] = a[i, k] * b[k, j]",
        extents: &[120, 120, 120],
        free: 2,
        strides: [&[120, 1], &[120, 0, 1], &[0, 1, 120]],
    },
    Contraction {
        text: "out[i] = a[i, j] * b[j]",
        extents: &[250, 250],
        free: 1,
        strides: [&[1], &[250, 1], &[0, 1]],
    },
    Contraction {
        text: "out[y, x] = a[y + v, x + u] * b[v, u]",
        extents: &[196, 196, 5, 5],
        free: 2,
        strides: [&[196, 1], &[200, 1, 200, 1], &[0, 0, 5, 1]],
    },
];

type Kernel = unsafe extern "C" fn(out: *mut f32, a: *const f32, b: *const f32);

struct Generator<'a> {
    builder: FunctionBuilder<'a>,
    contraction: &'a Contraction,
    tensors: [Value; 3],
    /// The counter of each loop that has been opened.
    indices: Vec<Value>,
}

impl Generator<'_> {
    /// Emits `for index in 0..extent { body }` for the next index.
    fn repeat(&mut self, body: impl FnOnce(&mut Self)) {
        let builder = &mut self.builder;
        let [header, inside, after] = [(); 3].map(|()| builder.create_block());
        let index = builder.append_block_param(header, I64);
        let extent = self.contraction.extents[self.indices.len()];
        let [zero, one, extent] = [0, 1, extent].map(|value| builder.ins().iconst(I64, value));
        builder.ins().jump(header, &[zero.into()]);
        builder.switch_to_block(header);
        let is_inside = builder.ins().icmp(IntCC::UnsignedLessThan, index, extent);
        builder.ins().brif(is_inside, inside, &[], after, &[]);
        builder.switch_to_block(inside);

        self.indices.push(index);
        body(self);
        self.indices.pop();

        let next = self.builder.ins().iadd(index, one);
        self.builder.ins().jump(header, &[next.into()]);
        self.builder.switch_to_block(after);
    }

    /// Emits the loops up to `depth` around `body`.
    fn nest(&mut self, depth: usize, body: &mut dyn FnMut(&mut Self)) {
        if self.indices.len() == depth {
            body(self)
        } else {
            self.repeat(|this| this.nest(depth, body))
        }
    }

    fn element(&mut self, tensor: usize) -> Value {
        let mut address = self.tensors[tensor];
        for (&index, stride) in self.indices.iter().zip(self.contraction.strides[tensor]) {
            let bytes = self.builder.ins().iconst(I64, stride * 4);
            let offset = self.builder.ins().imul(index, bytes);
            address = self.builder.ins().iadd(address, offset);
        }
        address
    }

    fn contract(&mut self) {
        // The shapes are known to fit, so no access can fault. A nest that may is left scalar.
        let flags = MemFlagsData::trusted();
        let (free, all) = (self.contraction.free, self.contraction.extents.len());
        let sum = self.builder.declare_var(F32);
        self.nest(free, &mut |this| {
            let zero = this.builder.ins().f32const(0.0);
            this.builder.def_var(sum, zero);
            this.nest(all, &mut |this| {
                let [a, b] = [1, 2].map(|tensor| this.element(tensor));
                let [a, b] = [a, b].map(|address| this.builder.ins().load(F32, flags, address, 0));
                let (product, before) = (this.builder.ins().fmul(a, b), this.builder.use_var(sum));
                let after = this.builder.ins().fadd(before, product);
                this.builder.def_var(sum, after);
            });
            let (value, address) = (this.builder.use_var(sum), this.element(0));
            this.builder.ins().store(flags, value, address, 0);
        });
        self.builder.ins().return_(&[]);
    }
}

/// The result of a contraction, and the best time that it took.
fn measure(
    contraction: &Contraction,
    vectorize: bool,
) -> Result<(Vec<f32>, Duration), Box<dyn Error>> {
    let mut options = Options::default();
    options.vectorize = vectorize.then(VectorizeOptions::default);
    let jit = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = ScalableModule::new(JITModule::new(jit), options)?;

    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    context.func.signature.params = vec![AbiParam::new(I64); 3];
    let id = module.declare_function("contract", Linkage::Local, &context.func.signature)?;
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = builder.create_block();
    let tensors = [(); 3].map(|()| builder.append_block_param(entry, I64));
    builder.switch_to_block(entry);
    let mut generator = Generator { builder, contraction, tensors, indices: Vec::new() };
    generator.contract();
    generator.builder.seal_all_blocks();
    generator.builder.finalize(module.target_config());
    module.define_function(id, &mut context)?;
    let remarks = module.record(id).into_iter().flat_map(|record| &record.remarks);
    remarks.filter(|remark| remark.outcome.is_ok()).for_each(|remark| println!("  {remark}"));
    module.inner_mut().finalize_definitions()?;

    // SAFETY: the function was declared with this signature.
    let kernel = unsafe {
        std::mem::transmute::<*const u8, Kernel>(module.inner().get_finalized_function(id))
    };
    let [a, b] =
        [3, 7].map(|seed| Vec::from_iter((0..ELEMENTS).map(|i| ((i * seed) as f32).sin())));
    let (mut out, mut best) = (vec![0.0; ELEMENTS], Duration::MAX);
    for _ in 0..20 {
        let start = Instant::now();
        // SAFETY: each tensor has room for every element that the contraction names.
        unsafe { kernel(out.as_mut_ptr(), a.as_ptr(), b.as_ptr()) };
        best = best.min(start.elapsed());
    }
    Ok((out, best))
}

fn main() -> Result<(), Box<dyn Error>> {
    for contraction in &CONTRACTIONS {
        println!("{}", contraction.text);
        let ((wanted, scalar), (found, vector)) =
            (measure(contraction, false)?, measure(contraction, true)?);
        if wanted != found {
            return Err("the vectorized expression gave another result".into());
        }
        let speed = scalar.div_duration_f64(vector);
        println!("  scalar {scalar:.1?}, vectorized {vector:.1?}: {speed:.1}x as fast");
    }
    Ok(())
}
