//! One module twice: in stock Wasmtime, which is the oracle, and with kernels.

use cranelift_scalable::wasm::{Options, Prepared, Reason, Remark};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use wasmtime::{
    Config, Engine, Instance, Memory, Module, Store, Trap, UpdateDeadline, Val, WasmBacktrace,
};

pub const PAGE: u32 = 1 << 16;

/// The bits of the results, or the trap.
pub type Outcome = Result<Vec<u64>, Trap>;

/// An engine whose results do not depend on the payloads of NaNs. Its epochs show whether kernels run.
pub fn config() -> Config {
    let mut config = Config::new();
    config.cranelift_nan_canonicalization(true).epoch_interruption(true);
    config
}

pub fn forced() -> Options {
    let mut options = Options::default();
    options.force = true;
    options
}

/// Counts the times that Wasm code looks at the epoch, which it does in each iteration of a loop. A
/// kernel never does. Each call of the result gives the count since the last.
pub fn count_checks<T>(store: &mut Store<T>) -> impl Fn() -> u32 + use<T> {
    let checks = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&checks);
    store.set_epoch_deadline(0);
    store.epoch_deadline_callback(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(UpdateDeadline::Continue(0))
    });
    move || checks.swap(0, Ordering::Relaxed)
}

/// All that the backtrace of an error says.
pub fn backtrace(error: &wasmtime::Error) -> Vec<String> {
    let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
    let show = |it: &wasmtime::FrameInfo| {
        let offsets = (it.module_offset(), it.func_offset());
        format!("{} {:?} {offsets:x?} {:?}", it.func_index(), it.func_name(), it.symbols())
    };
    frames.iter().map(show).collect()
}

/// Cranelift may lose the offset of a load that it merges into another instruction, and whether it
/// merges them depends on the code around.
fn is_same_place(stock: &[String], ours: &[String]) -> bool {
    let is_lost = |frames: &[String]| frames.first().is_some_and(|it| it.contains("(None, None)"));
    stock == ours || ((is_lost(stock) || is_lost(ours)) && stock.get(1..) == ours.get(1..))
}

pub struct Side {
    pub store: Store<()>,
    pub instance: Instance,
    /// That of the last call, if it trapped.
    pub backtrace: Vec<String>,
}

impl Side {
    pub fn new(module: &Module) -> Self {
        let engine = module.engine();
        let mut store = Store::new(engine, ());
        store.set_epoch_deadline(1);
        if engine.get_consume_fuel() {
            store.set_fuel(u64::MAX).unwrap();
        }
        let instance = Instance::new(&mut store, module, &[]).unwrap();
        Self { store, instance, backtrace: Vec::new() }
    }

    pub fn memory(&mut self) -> Memory {
        self.instance.get_memory(&mut self.store, "memory").expect("the module exports its memory")
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let Some(shared) = self.instance.get_shared_memory(&mut self.store, "memory") else {
            return self.memory().data_mut(&mut self.store);
        };
        let cells = shared.data();
        // SAFETY: the store keeps the memory alive, and no other thread has it.
        unsafe { std::slice::from_raw_parts_mut(cells.as_ptr().cast_mut().cast(), cells.len()) }
    }

    pub fn call(&mut self, name: &str, arguments: &[u32]) -> Outcome {
        let function = self.instance.get_func(&mut self.store, name).unwrap();
        let arguments: Vec<_> =
            arguments.iter().map(|&bits| Val::I32(bits.cast_signed())).collect();
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        let called = function.call(&mut self.store, &arguments, &mut results);
        self.backtrace = called.as_ref().err().map(backtrace).unwrap_or_default();
        called
            .map(|()| results.iter().map(bits).collect())
            .map_err(|error| error.downcast().unwrap())
    }

    pub fn fuel(&self) -> Option<u64> {
        self.store.get_fuel().ok()
    }
}

/// The bits of a number. Of a reference, whether it is null.
pub fn bits(value: &Val) -> u64 {
    match *value {
        Val::I32(bits) => bits.cast_unsigned().into(),
        Val::I64(bits) => bits.cast_unsigned(),
        Val::F32(bits) => bits.into(),
        Val::F64(bits) => bits,
        Val::V128(bits) => bits.as_u128() as u64 ^ (bits.as_u128() >> 64) as u64,
        _ => value.ref_().is_some_and(|reference| reference.is_null()).into(),
    }
}

pub struct Pair {
    pub prepared: Prepared,
    pub stock: Side,
    pub ours: Side,
}

impl Pair {
    pub fn new(config: &Config, source: impl AsRef<[u8]>, options: &Options) -> Self {
        let engine = Engine::new(config).unwrap();
        let binary = wat::parse_bytes(source.as_ref()).unwrap();
        let prepared = Prepared::new(&engine, &binary, options).unwrap();
        let artifact = prepared.module().serialize().unwrap();
        // SAFETY: this engine has just made it.
        let ours = unsafe { Module::deserialize(&engine, artifact) }.unwrap();
        let stock = Module::new(&engine, &binary).unwrap();
        Self { prepared, stock: Side::new(&stock), ours: Side::new(&ours) }
    }

    pub fn set_fuel(&mut self, fuel: u64) {
        for side in [&mut self.stock, &mut self.ours] {
            side.store.set_fuel(fuel).unwrap();
        }
    }

    pub fn taken(&self) -> usize {
        self.prepared.remarks().iter().filter(|remark| remark.outcome.is_ok()).count()
    }

    /// The remarks on loops whose kernel did not compile or could not be put in.
    pub fn failures(&self) -> Vec<&Remark> {
        let remarks = self.prepared.remarks().iter();
        remarks.filter(|remark| matches!(remark.outcome, Err(Reason::Failed { .. }))).collect()
    }

    pub fn write(&mut self, address: u32, bytes: &[u8]) {
        for side in [&mut self.stock, &mut self.ours] {
            side.bytes()[address as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Calls both sides, and says how they differ.
    pub fn compare(&mut self, name: &str, arguments: &[u32]) -> Result<Outcome, String> {
        let (expected, actual) =
            (self.stock.call(name, arguments), self.ours.call(name, arguments));
        let (fuel, our_fuel) = (self.stock.fuel(), self.ours.fuel());
        // At any other trap, Wasmtime has only what it had counted at the last call.
        let is_counted =
            matches!(expected, Ok(_) | Err(Trap::OutOfFuel | Trap::UnreachableCodeReached));
        if let (false, Some(fuel)) = (is_counted, fuel) {
            self.set_fuel(fuel);
        }
        let (wanted, found) = (self.stock.bytes(), self.ours.bytes());
        let difference = if expected != actual {
            format!("gives {actual:x?}, not {expected:x?}")
        } else if wanted != found {
            let address = wanted.iter().zip(&*found).position(|(a, b)| a != b);
            format!("leaves other memory, from address {address:?}")
        } else if is_counted && our_fuel != fuel {
            format!("leaves {our_fuel:?} fuel, not {fuel:?}")
        } else if !is_same_place(&self.stock.backtrace, &self.ours.backtrace) {
            format!("traps at {:?}, not {:?}", self.ours.backtrace, self.stock.backtrace)
        } else {
            return Ok(actual);
        };
        Err(format!("{name}{arguments:?} {difference}"))
    }

    /// Does something with both sides, and says whether a kernel then ran iterations.
    pub fn runs_a_kernel(&mut self, action: impl FnOnce(&mut Self)) -> bool {
        let [stock, ours] = [&mut self.stock, &mut self.ours].map(|it| count_checks(&mut it.store));
        action(self);
        self.stock.store.set_epoch_deadline(1);
        self.ours.store.set_epoch_deadline(1);
        ours() < stock()
    }

    /// Calls both sides, which must agree, and ours must run a kernel.
    #[track_caller]
    pub fn call_kernel(&mut self, name: &str, arguments: &[u32]) -> Outcome {
        let mut outcome = Ok(Vec::new());
        let has_run = self.runs_a_kernel(|pair| outcome = pair.call(name, arguments));
        assert!(has_run, "{name}{arguments:?} ran no kernel: {:#?}", self.prepared.remarks());
        outcome
    }

    /// Calls both sides, which must agree.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: &[u32]) -> Outcome {
        self.compare(name, arguments).unwrap()
    }
}
