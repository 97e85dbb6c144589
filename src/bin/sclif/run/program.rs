//! A file's functions compiled for one target, and making calls to them.

use super::buffers::{Buffers, Placed};
use super::call::Call;
use super::judge::{Ending, Observed};
use super::link::Text;
use super::platform::{Platform, needs_bochs};
use super::process::{Memory, Runtime, Script, Signal, StepId};
use super::trampoline::{self, Frame, Slot};
use super::value::{self, Lane, Lanes};
use crate::Result;
use crate::source::{Source, attempt};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{LibCall, Signature, UserFuncName};
use cranelift_scalable::{CompiledFunction, Compiler, Options, Target};
use std::collections::HashMap;

const TIME_LIMIT_SECONDS: u64 = 10;

pub struct Program<'a> {
    source: &'a Source,
    target: Target,
    in_bochs: bool,
    has_strict_faults: bool,
    text: Text,
    runtime: Runtime,
    /// The address of each function that compiled.
    functions: Vec<Option<u64>>,
    trampolines: HashMap<&'a Signature, Result<u64>>,
}

/// Where a call keeps its data in the process.
struct Staged {
    step: StepId,
    frame: u64,
    /// Where each buffer lies during the call.
    addresses: Vec<u64>,
    buffers: Vec<Placed>,
}

impl<'a> Program<'a> {
    /// Links the functions that compiled, and trampolines for those that `calls` need.
    pub fn link(
        source: &'a Source,
        compiler: &Compiler,
        platform: Platform,
        compiled: &[Option<CompiledFunction>],
        calls: &[Call],
    ) -> Result<Self> {
        let mut text = Text::default();
        let runtime = Runtime::link(platform, &mut text)?;
        let names = source.functions().iter().map(|parsed| &parsed.func.name);
        let named = names.clone().zip(compiled);
        let named: Vec<_> = named.filter_map(|(name, f)| Some((name, f.as_ref()?))).collect();
        let mut symbols = runtime.symbols.clone();
        symbols.retain(|name, _| name.to_string()[1..].parse::<LibCall>().is_ok());
        text.link(&named, &mut symbols)?;
        let functions = names.zip(compiled).map(|(name, f)| f.as_ref().map(|_| symbols[name]));
        let functions: Vec<_> = functions.collect();

        let mut options = Options::default();
        options.target = compiler.target();
        let plain = compiler.with_options(options).map_err(|error| error.to_string())?;
        let mut trampolines = HashMap::new();
        for call in calls.iter().filter(|call| functions[call.function].is_some()) {
            let parsed = &source.functions()[call.function];
            trampolines.entry(&parsed.func.signature).or_insert_with_key(|signature| {
                let name = UserFuncName::testcase("<trampoline>");
                let mut context = Context::for_function(trampoline::build(name.clone(), signature));
                let compiled = attempt(parsed, || plain.compile(&mut context));
                text.link(&[(&name, &compiled.map_err(|refusal| refusal.message)?)], &mut symbols)?;
                Ok(symbols[&name])
            });
        }

        let vectorize = &compiler.options().vectorize;
        let has_strict_faults = vectorize.as_ref().is_some_and(|options| options.strict_faults);
        let (target, in_bochs) = (compiler.target(), needs_bochs(compiler)?);
        Ok(Self {
            source,
            target,
            in_bochs,
            has_strict_faults,
            text,
            runtime,
            functions,
            trampolines,
        })
    }

    /// Makes the calls that apply at `vscale` and whose function compiled, all in one process.
    pub fn run(&self, calls: &[Call], vscale: u32) -> Result<Vec<Option<Result<Observed>>>> {
        let mut script = Script::new(&self.runtime, &self.text);
        let mut buffers = Buffers::default();
        let stage = |call: &Call| {
            let applies = call.applies_at(vscale) && call.directive.applies_to(self.target);
            let callee = self.functions[call.function].filter(|_| applies)?;
            Some(self.stage(call, callee, vscale, &mut script, &mut buffers))
        };
        let staged: Vec<_> = calls.iter().map(stage).collect();
        if staged.iter().all(Option::is_none) {
            return Ok(calls.iter().map(|_| None).collect());
        }
        let memory = script.execute(self.target, vscale, self.in_bochs)?;
        let observe = |(call, staged): (_, Option<Result<_>>)| {
            Some(staged?.and_then(|staged| self.observe(call, staged, vscale, &memory)))
        };
        Ok(calls.iter().zip(staged).map(observe).collect())
    }

    fn signature(&self, call: &Call) -> &'a Signature {
        &self.source.functions()[call.function].func.signature
    }

    fn stage(
        &self,
        call: &Call,
        callee: u64,
        vscale: u32,
        script: &mut Script,
        buffers: &mut Buffers,
    ) -> Result<Staged> {
        let trampoline = self.trampolines[self.signature(call)].clone()?;
        let (mut addresses, mut placed) = (Vec::new(), Vec::new());
        for (index, buffer) in call.buffers.iter().enumerate() {
            placed.push(buffers.place(index, buffer.sides, &buffer.bytes(&addresses), script));
            addresses.push(placed[index].address());
        }

        let layout = Frame::new(self.signature(call));
        let mut frame = vec![0; layout.size];
        frame[..8].copy_from_slice(&callee.to_le_bytes());
        for (literal, Slot { shape, offset }) in call.arguments.iter().zip(layout.arguments) {
            let mut lanes = literal.fill(shape.lanes(vscale), &addresses);
            if shape.lane == Lane::Flag {
                lanes.iter_mut().for_each(|lane| *lane = lane.wrapping_neg());
            }
            let bytes = value::to_bytes(&lanes, shape.stored);
            frame[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
        let frame = script.bytes(&frame);
        script.set_timer(TIME_LIMIT_SECONDS);
        let step = script.step(trampoline, frame);
        placed.iter().for_each(|buffer| buffer.save(script));
        Ok(Staged { step, frame, addresses, buffers: placed })
    }

    fn observe(
        &self,
        call: &Call,
        staged: Staged,
        vscale: u32,
        memory: &Memory,
    ) -> Result<Observed> {
        let result = |Slot { shape, offset }| -> Result<Lanes> {
            let lane = shape.stored.lane_type();
            let length = shape.lanes(vscale) * lane.bytes() as usize;
            let lanes = value::from_bytes(memory.bytes(staged.frame + offset as u64, length), lane);
            let on = Lane::Scalar(lane).truncate(u128::MAX);
            if shape.lane == Lane::Flag && lanes.iter().any(|&bits| bits != 0 && bits != on) {
                return Err("a lane of the mask is neither on nor off".into());
            }
            Ok(lanes.into_iter().map(|bits| shape.lane.truncate(bits)).collect())
        };
        let ending = match memory.signal(staged.step) {
            None => {
                let slots = Frame::new(self.signature(call)).results.into_iter();
                Ending::Returned(slots.map(result).collect::<Result<_>>()?)
            }
            Some((signal, pc)) => match self.text.trap_at(pc) {
                Some(code) if signal != Signal::Timer => {
                    let is_fault = matches!(signal, Signal::Segmentation | Signal::Bus);
                    Ending::Trapped { code, is_precise: !is_fault || self.has_strict_faults }
                }
                _ => return Err(format!("{} {}", signal.describe(), self.text.describe(pc))),
            },
        };

        let mut buffers = Vec::new();
        for (index, buffer) in staged.buffers.iter().enumerate() {
            let bytes = buffer.contents(memory);
            buffers.push(bytes.map_err(|side| format!("wrote {side} of buffer {index}"))?.to_vec());
        }
        Ok(Observed { ending, buffers, addresses: staged.addresses })
    }
}
