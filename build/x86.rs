//! Generates code from the x86 instruction table, whose header explains the notation.

use crate::{Out, Result, table};
use std::collections::BTreeMap;
use std::path::PathBuf;

const TABLE: &str = "isle/x86/instructions.txt";

/// The endings of a name that choose by type, with whether that is a vector and its lanes' bits.
const SUFFIXES: [(&str, &str, u32); 8] = [
    ("b", "_", 8),
    ("w", "_", 16),
    ("d", "_", 32),
    ("q", "_", 64),
    ("ps", "true", 32),
    ("pd", "true", 64),
    ("ss", "false", 32),
    ("sd", "false", 64),
];

/// One instruction form.
struct Row {
    name: String,
    /// The name without its suffix, and the ISLE pattern of the types that choose this row.
    family: Option<(String, String)>,
    operands: Vec<Operand>,
    /// A Rust `Opcode`.
    opcode: String,
    /// A Rust `Option<Evex>`.
    evex: String,
}

struct Operand {
    is_read: bool,
    is_written: bool,
    /// Whether its width follows the type.
    is_sized: bool,
    /// The ISLE type that a constructor takes for it.
    isle_type: &'static str,
    /// A Rust `Slot`.
    slot: String,
}

/// Writes the table as Rust, and gives the ISLE file that declares its constructors.
pub fn generate(out: &Out) -> Result<PathBuf> {
    let mut rows = Vec::new();
    table::read(TABLE, |line| {
        if !table::is_remark(line) {
            rows.extend(parse(line)?);
        }
        Ok(())
    })?;
    let variants: String = rows.iter().map(|row| row.variant() + ",").collect();
    let data: String = rows.iter().map(Row::data).collect();
    let methods: String = rows.iter().map(Row::method).collect();
    out.write("x86_instructions.rs", &table::rust(&variants, &data, &methods))?;
    out.write("x86_instructions.isle", &terms(&rows))
}

/// The rows that one line of the table stands for.
fn parse(line: &str) -> Result<Vec<Row>> {
    // Even pieces are common to all rows, and odd ones hold alternatives.
    let pieces: Vec<&str> = line.split(['{', '}']).collect();
    let count = pieces.get(1).map_or(1, |alternatives| alternatives.split(',').count());
    let row = |index: usize| {
        let mut text = String::new();
        for (position, piece) in pieces.iter().enumerate() {
            let choice = if position % 2 == 0 { Some(*piece) } else { piece.split(',').nth(index) };
            text += choice.ok_or("too few alternatives")?;
        }
        let columns: Vec<_> = text.split("  ").map(str::trim).filter(|c| !c.is_empty()).collect();
        let [name, operands, fields, opcode, ref evex @ ..] = columns[..] else {
            return Err("expected four or five columns".into());
        };
        let operands = operands.split(", ").filter(|&text| text != "-").zip(fields.chars());
        Ok(Row {
            name: name.into(),
            family: family(&pieces, index),
            operands: operands.map(|(text, field)| operand(text, field)).collect::<Result<_>>()?,
            opcode: self::opcode(opcode)?,
            evex: evex.first().map_or(Ok("None".into()), |text| self::evex(text, name, opcode))?,
        })
    };
    (0..count).map(row).collect()
}

fn family(pieces: &[&str], index: usize) -> Option<(String, String)> {
    let [stem, alternatives, rest, ..] = pieces else { return None };
    let tail = rest.split(' ').next().filter(|tail| tail.is_empty() || tail.starts_with('_'))?;
    let suffix = alternatives.split(',').nth(index).filter(|_| !stem.contains(' '))?;
    let (_, is_vector, bits) = SUFFIXES.iter().find(|row| row.0 == suffix)?;
    Some((format!("{stem}{tail}"), format!("(element {is_vector} {bits})")))
}

fn operand(text: &str, field: char) -> Result<Operand> {
    let (role, text) = match text.split_at(1) {
        ("=", rest) => ("Write", rest),
        ("+", rest) => ("Modify", rest),
        _ => ("Read", text),
    };
    let (isle_type, kind) = match text {
        "rax" => ("Reg", "Fixed(RAX)".into()),
        "rdx" => ("Reg", "Fixed(RDX)".into()),
        "cl" => ("Reg", "Fixed(RCX)".into()),
        "cc" => ("Cc", "Condition".into()),
        "addr" => ("Mem", "Address".into()),
        "vm" => ("Mem", "Gathered".into()),
        "imm8/32" => ("i64", "ShortImmediate".into()),
        "imm" => ("i64", "Immediate(Width::Sized(1))".into()),
        _ if let Some(bits) = text.strip_prefix("imm") => {
            ("u64", format!("Immediate({})", width(bits)?))
        }
        _ if let Some(bits) = text.strip_prefix('m') => {
            ("Mem", format!("Memory({})", width(bits)?))
        }
        _ if let Some((name, bits)) = text.split_once("/m") => {
            ("RegMem", format!("Either({}, {})", register(name)?, width(bits)?))
        }
        _ => ("Reg", format!("Register({})", register(text)?)),
    };
    let field = match field {
        'R' => "Reg",
        'M' => "Rm",
        'V' => "Vvvv",
        'O' => "Opcode",
        'I' => "Immediate",
        '-' => "Implied",
        _ => return Err(format!("unknown field `{field}`").into()),
    };
    Ok(Operand {
        is_read: role != "Write",
        is_written: role != "Read",
        is_sized: kind.contains("Sized"),
        isle_type,
        slot: format!("Slot {{ role: Role::{role}, field: Field::{field}, kind: Kind::{kind} }}"),
    })
}

fn register(text: &str) -> Result<String> {
    Ok(match text {
        "v" => format!("File::Vector({})", width("")?),
        "x" => format!("File::Vector({})", width("128")?),
        "y" => format!("File::Vector({})", width("256")?),
        "z" => format!("File::Vector({})", width("512")?),
        "v:2" => format!("File::Vector({})", width(":2")?),
        "k" => "File::Mask".into(),
        _ => format!("File::General({})", width(text.strip_prefix('r').ok_or("unknown operand")?)?),
    })
}

fn width(bits: &str) -> Result<String> {
    Ok(match bits.strip_prefix(':') {
        _ if bits.is_empty() => "Width::Sized(1)".into(),
        Some(divisor) => format!("Width::Sized({})", divisor.parse::<u8>()?),
        None => format!("Width::Bytes({})", bits.parse::<u16>()? / 8),
    })
}

fn opcode(text: &str) -> Result<String> {
    let mut tokens: Vec<_> = text.split([' ', '.']).collect();
    let mut fields = Vec::new();
    if tokens.pop_if(|token| *token == "w").is_some() {
        fields.push("has_byte_form: true".into());
    }
    if let Some(digit) = tokens.pop_if(|token| token.starts_with('/')) {
        fields.push(format!("digit: {}", &digit[1..]));
    }
    fields.push(format!("byte: 0x{}", tokens.pop().ok_or("no opcode")?));
    for token in tokens {
        fields.push(match token {
            "VEX" | "EVEX" | "REX" | "NP" | "W0" => continue,
            "L" => "length: Some(Width::Sized(1))".into(),
            "128" | "256" | "512" => format!("length: Some({})", width(token)?),
            "W" if text.starts_with("VEX") => "w: Bit::Sized".into(),
            "W" | "W1" => "w: Bit::Set".into(),
            "66" | "F3" | "F2" => format!("prefix: Prefix::X{token}"),
            "0F" | "0F38" | "0F3A" => format!("map: Map::X{token}"),
            _ => return Err(format!("unknown part of an opcode: `{token}`").into()),
        });
    }
    Ok(format!("Opcode {{ {}, ..Opcode::PLAIN }}", fields.join(", ")))
}

fn evex(text: &str, name: &str, opcode: &str) -> Result<String> {
    let (w, mnemonic) = text.split_once(' ').unwrap_or((text, mnemonic(name)));
    let (w, broadcasts) = match w {
        "W" => ("Sized", false),
        "W0" | "D" => ("Clear", w == "D"),
        "W1" | "Q" => ("Set", w == "Q"),
        _ => return Err(format!("unknown EVEX form `{text}`").into()),
    };
    let is_only_form = opcode.starts_with("EVEX");
    Ok(format!(
        "Some(Evex {{ mnemonic: {mnemonic:?}, w: Bit::{w}, broadcasts: {broadcasts}, \
         is_only_form: {is_only_form} }})"
    ))
}

fn mnemonic(name: &str) -> &str {
    name.split('_').next().unwrap_or_default()
}

impl Row {
    /// Its variant of `Form`.
    fn variant(&self) -> String {
        table::camel_case(&self.name)
    }

    fn term(&self) -> String {
        if self.name.starts_with(['v', 'k']) {
            self.name.clone()
        } else {
            format!("x64_{}", self.name)
        }
    }

    fn is_sized(&self) -> bool {
        self.operands.iter().any(|operand| operand.is_sized)
    }

    /// The names and ISLE types of the operands that its constructor takes.
    fn inputs(&self) -> impl Iterator<Item = (String, &'static str)> {
        let read = self.operands.iter().filter(|operand| operand.is_read);
        read.enumerate().map(|(index, operand)| (format!("a{index}"), operand.isle_type))
    }

    /// The ISLE type of its constructor's result.
    fn output(&self) -> &'static str {
        match self.operands.iter().filter(|operand| operand.is_written).count() {
            0 => "Unit",
            1 => "Reg",
            _ => "Pair",
        }
    }

    /// The `Row`, as Rust.
    fn data(&self) -> String {
        let (mnemonic, Self { opcode, evex, .. }) = (mnemonic(&self.name), self);
        let slots: String = self.operands.iter().map(|it| format!("{}, ", it.slot)).collect();
        format!(
            "Row {{ mnemonic: {mnemonic:?}, slots: &[{slots}], opcode: {opcode}, evex: {evex} }},\n"
        )
    }

    /// The Rust half of its constructor.
    fn method(&self) -> String {
        let (sized, ty) = if self.is_sized() { (", ty: Type", "ty") } else { ("", "I32") };
        let params: String = (self.inputs())
            .map(|(name, ty)| {
                let borrow = if matches!(ty, "RegMem" | "Cc") { "&" } else { "" };
                format!(", {name}: {borrow}{ty}")
            })
            .collect();
        let inputs: String = self.inputs().map(|(name, _)| format!("{name}.into(), ")).collect();
        let call = format!("self.emit_form(Form::{}, {ty}, &[{inputs}])", self.variant());
        let body = match self.output() {
            "Unit" => format!("{{ {call}; }}"),
            "Reg" => format!("-> Reg {{ {call}[0] }}"),
            _ => format!("-> Pair {{ let regs = {call}; Pair {{ a: regs[0], b: regs[1] }} }}"),
        };
        format!("fn {}(&mut self{sized}{params}) {body}\n", self.term())
    }
}

/// The ISLE declaration of each constructor, and the rules of each family.
fn terms(rows: &[Row]) -> String {
    let mut code = String::new();
    let mut families = BTreeMap::new();
    for row in rows {
        let (term, output) = (row.term(), row.output());
        let types: String = row.inputs().map(|(_, ty)| format!(" {ty}")).collect();
        let (sized, ty) = if row.is_sized() { ("Type", " ty") } else { ("", "") };
        code += &format!("(decl {term} ({sized}{types}) {output})\n");
        code += &format!("(extern constructor {term} {term})\n");
        if let Some((family, pattern)) = &row.family {
            families.insert(family, format!("(decl {family} (Type{types}) {output})\n"));
            let names: String = row.inputs().map(|(name, _)| format!(" {name}")).collect();
            code += &format!("(rule ({family} ty @ {pattern}{names}) ({term}{ty}{names}))\n");
        }
    }
    code.extend(families.into_values());
    code
}
