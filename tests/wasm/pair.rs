//! One module twice: in stock Wasmtime, which is the oracle, and with kernels.

use cranelift_scalable::wasm::{Options, Prepared};
use wasmtime::{Config, Engine, Instance, InstancePre, Linker, Memory, Module, Store, Trap, Val};

pub const PAGE: u32 = 1 << 16;

/// The bits of the results, or the trap.
pub type Outcome = Result<Vec<u64>, Trap>;

/// An engine whose results do not depend on the payloads of NaNs.
pub fn config() -> Config {
    let mut config = Config::new();
    config.cranelift_nan_canonicalization(true);
    config
}

pub fn forced() -> Options {
    let mut options = Options::default();
    options.force = true;
    options
}

pub struct Side {
    pub store: Store<()>,
    pub instance: Instance,
}

impl Side {
    pub fn new(guest: &InstancePre<()>) -> Self {
        let engine = guest.module().engine();
        let mut store = Store::new(engine, ());
        store.set_epoch_deadline(1);
        if engine.get_consume_fuel() {
            store.set_fuel(u64::MAX).unwrap();
        }
        let instance = guest.instantiate(&mut store).unwrap();
        Self { store, instance }
    }

    pub fn memory(&mut self) -> Memory {
        self.instance.get_memory(&mut self.store, "memory").expect("the module exports its memory")
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        self.memory().data_mut(&mut self.store)
    }

    pub fn call(&mut self, name: &str, arguments: &[u32]) -> Outcome {
        let function = self.instance.get_func(&mut self.store, name).unwrap();
        let arguments: Vec<_> =
            arguments.iter().map(|&bits| Val::I32(bits.cast_signed())).collect();
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        let called = function.call(&mut self.store, &arguments, &mut results);
        called
            .map(|()| results.iter().map(bits).collect())
            .map_err(|error| error.downcast().unwrap())
    }

    /// The fuel that has been spent since the start, if the engine counts it.
    pub fn spent(&self) -> u64 {
        self.store.get_fuel().map_or(0, |left| u64::MAX - left)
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
        let linker = Linker::new(&engine);
        let binary = wat::parse_bytes(source.as_ref()).unwrap();
        let stock = linker.instantiate_pre(&Module::new(&engine, &binary).unwrap()).unwrap();
        let prepared = Prepared::new(&engine, &binary, options).unwrap();
        let ours = Side::new(&prepared.instantiate_pre(&linker).unwrap());
        Self { prepared, stock: Side::new(&stock), ours }
    }

    pub fn taken(&self) -> usize {
        self.prepared.remarks().iter().filter(|remark| remark.outcome.is_ok()).count()
    }

    pub fn write(&mut self, address: u32, bytes: &[u8]) {
        for side in [&mut self.stock, &mut self.ours] {
            side.bytes()[address as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Calls both sides, and says how they differ.
    pub fn compare(&mut self, name: &str, arguments: &[u32]) -> Result<Outcome, String> {
        let before = (self.stock.spent(), self.ours.spent());
        let (expected, actual) =
            (self.stock.call(name, arguments), self.ours.call(name, arguments));
        let spent = (self.stock.spent() - before.0, self.ours.spent() - before.1);
        let (wanted, found) = (self.stock.bytes(), self.ours.bytes());
        let difference = if expected != actual {
            format!("gives {actual:x?}, not {expected:x?}")
        } else if wanted != found {
            let address = wanted.iter().zip(&*found).position(|(a, b)| a != b);
            format!("leaves other memory, from address {address:?}")
        } else if expected.is_ok() && spent.1 < spent.0 {
            format!("spends {} fuel, not {}", spent.1, spent.0)
        } else {
            return Ok(actual);
        };
        Err(format!("{name}{arguments:?} {difference}"))
    }

    /// Calls both sides, which must agree.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: &[u32]) -> Outcome {
        self.compare(name, arguments).unwrap()
    }
}
