//! Masked memory code is as short as what `llc` gives for the same function.
//!
//! `cargo test --test sve code_size -- --nocapture` prints the ratios.

use crate::{compile, compiler, run};
use cranelift_scalable::{Target, text};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::process::Command;

/// The greatest geometric mean of our instruction count over LLVM's, for each kind of access.
const LIMIT: f64 = 1.05;

#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Int(u32),
    Float(u32),
    Pointer,
}

const BIT: Lane = Lane::Int(1);
const WORD: Lane = Lane::Int(64);
const INTS: [Lane; 4] = [Lane::Int(8), Lane::Int(16), Lane::Int(32), WORD];
const FLOATS: [Lane; 3] = [Lane::Float(16), Lane::Float(32), Lane::Float(64)];

impl Lane {
    fn bits(self) -> u32 {
        match self {
            Lane::Int(bits) | Lane::Float(bits) => bits,
            Lane::Pointer => 64,
        }
    }

    fn clif(self) -> String {
        format!("{}{}", if matches!(self, Lane::Float(_)) { 'f' } else { 'i' }, self.bits())
    }

    fn llvm(self) -> String {
        match self {
            Lane::Int(_) => self.clif(),
            Lane::Float(16) => "half".into(),
            Lane::Float(32) => "float".into(),
            Lane::Float(_) => "double".into(),
            Lane::Pointer => "ptr".into(),
        }
    }
}

/// How an integer is extended, in CLIF and in LLVM.
#[derive(Clone, Copy)]
struct Extend(&'static str, &'static str);

const EXTENDS: [Extend; 2] = [Extend("sextend", "sext"), Extend("uextend", "zext")];

#[derive(Clone, Copy)]
enum Address {
    Contiguous,
    Pointers,
    Indexed { index: Lane, extend: Extend, scaled: bool },
}

#[derive(Clone, Copy)]
enum Direction {
    Load { extend: Extend, passthru: bool },
    Store,
}

#[derive(Clone, Copy)]
struct Case {
    lanes: u32,
    memory: Lane,
    register: Lane,
    address: Address,
    direction: Direction,
}

/// One function, in both languages. Value `N` is `vN` in one and `%vN` in the other.
#[derive(Default)]
struct Source {
    lanes: u32,
    clif_params: Vec<(usize, String)>,
    llvm_params: Vec<String>,
    clif: String,
    llvm: String,
    values: usize,
}

impl Source {
    fn types(&self, lane: Lane) -> (String, String) {
        (
            format!("{}x{}xN", lane.clif(), self.lanes),
            format!("<vscale x {} x {}>", self.lanes, lane.llvm()),
        )
    }

    fn param(&mut self, (clif, llvm): (String, String)) -> usize {
        self.values += 1;
        self.clif_params.push((self.values, clif));
        self.llvm_params.push(format!("{llvm} %v{}", self.values));
        self.values
    }

    fn vector_param(&mut self, lane: Lane) -> usize {
        self.param(self.types(lane))
    }

    fn value(&mut self, clif: &str, llvm: &str) -> usize {
        self.values += 1;
        writeln!(self.clif, "v{} = {clif}", self.values).unwrap();
        if !llvm.is_empty() {
            writeln!(self.llvm, "%v{} = {llvm}", self.values).unwrap();
        }
        self.values
    }

    fn convert(&mut self, Extend(clif, llvm): Extend, value: usize, from: Lane, to: Lane) -> usize {
        if from == to {
            return value;
        }
        let (from, to) = (self.types(from), self.types(to));
        self.value(
            &format!("{clif}.{} v{value}", to.0),
            &format!("{llvm} {} %v{value} to {}", from.1, to.1),
        )
    }

    /// Gives the address, and its type in LLVM.
    fn address(&mut self, case: Case) -> (usize, String) {
        let pointers = self.types(Lane::Pointer).1;
        let scalar = ("i64".to_string(), "ptr".to_string());
        match case.address {
            Address::Contiguous => (self.param(scalar), "ptr".into()),
            Address::Pointers => (self.vector_param(Lane::Pointer), pointers),
            Address::Indexed { index, extend, scaled } => {
                let (base, indices) = (self.param(scalar), self.vector_param(index));
                let wide = self.convert(extend, indices, index, WORD);
                let unit = if scaled { case.memory } else { INTS[0] };
                let (clif, llvm) = self.types(WORD);
                let shift = self.value(&format!("iconst.i64 {}", (unit.bits() / 8).ilog2()), "");
                let bytes = self.value(&format!("ishl v{wide}, v{shift}"), "");
                let bases = self.value(&format!("splat.{clif} v{base}"), "");
                let element =
                    format!("getelementptr {}, ptr %v{base}, {llvm} %v{wide}", unit.llvm());
                (self.value(&format!("iadd v{bases}, v{bytes}"), &element), pointers)
            }
        }
    }
}

impl Case {
    fn operation(self) -> &'static str {
        match (self.direction, self.address) {
            (Direction::Load { .. }, Address::Contiguous) => "load",
            (Direction::Store, Address::Contiguous) => "store",
            (Direction::Load { .. }, _) => "gather",
            (Direction::Store, _) => "scatter",
        }
    }

    /// Whether the data or the addresses take more than one register.
    fn is_split(self) -> bool {
        let address_bits = match self.address {
            Address::Contiguous => 0,
            Address::Pointers => 64,
            Address::Indexed { index, .. } => index.bits(),
        };
        self.lanes * self.register.bits().max(address_bits) > 128
    }

    /// LLVM leaves that extension out of some gathers, which is shorter but not the same function.
    fn extends_passthru(self) -> bool {
        matches!(self.direction, Direction::Load { passthru: true, .. })
            && self.memory != self.register
    }

    /// The function in CLIF and in LLVM's IR.
    fn sources(self, name: &str) -> (String, String) {
        let mut source = Source { lanes: self.lanes, ..Source::default() };
        let (address, address_type) = source.address(self);
        let mask = source.vector_param(BIT);
        let (memory, operation) = (source.types(self.memory), self.operation());
        let place = format!("{address_type} align 1 %v{address}, {} %v{mask}", source.types(BIT).1);

        let (clif_result, llvm_result) = match self.direction {
            Direction::Load { extend, passthru } => {
                let passthru = passthru.then(|| source.vector_param(self.memory));
                let clif_passthru = passthru.map_or(String::new(), |value| format!(", v{value}"));
                let llvm_passthru =
                    passthru.map_or("zeroinitializer".into(), |value| format!("%v{value}"));
                let loaded = source.value(
                    &format!(
                        "masked_{operation}.{} notrap v{address}, v{mask}{clif_passthru}",
                        memory.0
                    ),
                    &format!(
                        "call {0} @llvm.masked.{operation}({place}, {0} {llvm_passthru})",
                        memory.1
                    ),
                );
                let result = source.convert(extend, loaded, self.memory, self.register);
                let (clif, llvm) = source.types(self.register);
                writeln!(source.clif, "return v{result}").unwrap();
                writeln!(source.llvm, "ret {llvm} %v{result}").unwrap();
                (format!("-> {clif}"), llvm)
            }
            Direction::Store => {
                let value = source.vector_param(self.register);
                let value =
                    source.convert(Extend("ireduce", "trunc"), value, self.register, self.memory);
                writeln!(
                    source.clif,
                    "masked_{operation} notrap v{value}, v{address}, v{mask}\nreturn"
                )
                .unwrap();
                let call =
                    format!("call void @llvm.masked.{operation}({} %v{value}, {place})", memory.1);
                writeln!(source.llvm, "{call}\nret void").unwrap();
                (String::new(), "void".into())
            }
        };

        let types: Vec<_> = source.clif_params.iter().map(|(_, ty)| &**ty).collect();
        let params: Vec<_> =
            source.clif_params.iter().map(|(value, ty)| format!("v{value}: {ty}")).collect();
        let (types, params, llvm_params) =
            (types.join(", "), params.join(", "), source.llvm_params.join(", "));
        (
            format!(
                "function %{name}({types}) {clif_result} {{\nblock0({params}):\n{}}}\n",
                source.clif
            ),
            format!("define {llvm_result} @{name}({llvm_params}) nounwind {{\n{}}}\n", source.llvm),
        )
    }
}

fn cases() -> Vec<Case> {
    let mut addresses = vec![Address::Contiguous, Address::Pointers];
    for scaled in [false, true] {
        addresses.push(Address::Indexed { index: WORD, extend: EXTENDS[0], scaled });
        addresses.extend(EXTENDS.map(|extend| Address::Indexed {
            index: Lane::Int(32),
            extend,
            scaled,
        }));
    }
    let widenings = INTS.into_iter().flat_map(|memory| INTS.map(|register| (memory, register)));
    let pairs = widenings.filter(|(memory, register)| memory.bits() <= register.bits());

    let mut cases = Vec::new();
    for (memory, register) in pairs.chain(FLOATS.map(|lane| (lane, lane))) {
        let extends = &EXTENDS[..if memory == register { 1 } else { 2 }];
        let loads = extends
            .iter()
            .flat_map(|&extend| [false, true].map(|passthru| Direction::Load { extend, passthru }));
        for direction in loads.chain([Direction::Store]) {
            for lanes in [2, 4, 8, 16] {
                cases.extend(addresses.iter().map(|&address| Case {
                    lanes,
                    memory,
                    register,
                    address,
                    direction,
                }));
            }
        }
    }
    cases
}

fn count_instructions(assembly: &str) -> usize {
    let is_instruction = |line: &&str| {
        line.starts_with([' ', '\t']) && line.trim_start().starts_with(char::is_alphabetic)
    };
    assembly.lines().filter(is_instruction).count()
}

#[test]
fn masked_memory_code_is_as_short_as_llvms() {
    let cases = cases();
    let sources = cases.iter().enumerate().map(|(index, case)| case.sources(&format!("f{index}")));
    let (clif, llvm): (Vec<_>, String) = sources.unzip();

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.ll");
    fs::write(&path, llvm).unwrap();
    let assembly =
        run(Command::new("llc-22").args(["-mtriple=aarch64", "-mattr=+sve", "-o", "-"]).arg(path));
    let theirs: Vec<_> =
        assembly.split("-- Begin function ").skip(1).map(count_instructions).collect();
    assert_eq!(theirs.len(), cases.len());
    assert_eq!(theirs[0], 2, "the first case is a load and a return");

    let compiler = compiler(Target::Sve);
    let mut ratios = BTreeMap::<_, Vec<_>>::new();
    for ((case, source), theirs) in cases.iter().zip(&clif).zip(theirs) {
        let func = text::parse_functions(source).unwrap().remove(0);
        let ours = count_instructions(&compile(&compiler, func).record.listing.unwrap());
        let is_simple = !case.is_split() && !case.extends_passthru();
        for kind in ["all", case.operation()].into_iter().chain(is_simple.then_some("simple")) {
            ratios.entry(kind).or_default().push((ours as f64 / theirs as f64, source));
        }
    }
    for (kind, ratios) in ratios {
        let mean =
            (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let (worst, source) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!(
            "{kind}: {} functions, geometric mean {mean:.3}, worst {worst:.2}:\n{source}",
            ratios.len()
        );
        assert!(mean <= LIMIT, "{kind}: {mean}");
    }
}
