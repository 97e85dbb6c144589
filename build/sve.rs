//! Generates code from the SVE instruction table, whose header describes its format.

use crate::table::{self, camel_case};
use crate::{Out, Result};
use std::fmt::Write;
use std::path::PathBuf;

const TABLE: &str = "isle/sve/instructions.txt";

/// Writes the table as Rust, and gives the ISLE file that declares its constructors.
pub fn generate(out: &Out) -> Result<PathBuf> {
    let mut code = Code::default();
    let mut has_constructors = true;
    table::read(TABLE, |line| {
        has_constructors &= !line.starts_with("## For the emitter");
        match line.strip_prefix("choice ") {
            Some(choice) => code.add_choice(choice),
            None if table::is_remark(line) => Ok(()),
            None => code.add_row(&Row::parse(line, &code.choices)?, has_constructors),
        }
    })?;

    let Code { enums, variants, forms, methods, isle, .. } = code;
    out.write("sve_instructions.rs", &(enums + &table::rust(&variants, &forms, &methods)))?;
    out.write(
        "sve_instructions.isle",
        &format!("(type Form extern (enum {}))\n{isle}", variants.replace(',', "")),
    )
}

/// An operand, a size included.
struct Operand {
    name: String,
    /// The `Kind`, as Rust.
    kind: String,
    /// How many bits encode it.
    width: u32,
    /// Its type in ISLE.
    ty: String,
    is_read: bool,
    is_written: bool,
}

impl Operand {
    fn value(name: &str, kind: impl Into<String>, width: u32, ty: &str) -> Self {
        let (name, kind, ty) = (name.into(), kind.into(), ty.into());
        Self { name, kind, width, ty, is_read: true, is_written: false }
    }

    /// Parses the likes of `Zdn`, `Xn|SP`, `Fd:U` and `Zt*3`.
    fn register(text: &str) -> Result<Self> {
        let (name, suffix) = text.split_at(text.find(['|', ':', '*']).unwrap_or(text.len()));
        let (bank, role) = name.split_at(1);
        let count: u32 = suffix.strip_prefix('*').map_or(Ok(1), str::parse)?;
        let (ty, width) = match (bank, role) {
            _ if count > 1 => ("Regs", 5),
            ("P", "g") => ("PReg", 3),
            ("P", _) => ("PReg", 4),
            ("X" | "W" | "R" | "E", _) => ("XReg", 5),
            _ => ("ZReg", 5),
        };
        let (variant, is_read, is_written) = match role {
            "d" => ("Written", false, true),
            "dn" | "da" | "dm" => ("Overwritten", true, true),
            "g" => ("Governing", true, false),
            _ => ("Read", true, false),
        };
        let size = if suffix == ":U" { "U" } else { "T" };
        let kind = format!(
            "Kind::Register(Register {{ bank: Bank::{bank}, role: Role::{variant}, \
             size: Which::{size}, count: {count}, takes_sp: {} }})",
            suffix == "|SP"
        );
        Ok(Self { is_read, is_written, ..Self::value(name, kind, width, ty) })
    }

    fn immediate(name: &str, kind: &str, choices: &[Choice]) -> Result<Self> {
        if let Some(choice) = choices.iter().find(|choice| choice.name == kind) {
            let rust = format!("Kind::Choice(&{:?})", choice.options);
            return Ok(Self::value(name, rust, choice.width(), kind));
        }
        let (width, ty) = match kind {
            "s" | "su" => (1, "Signedness"),
            "scale" | "lsl_scale" => (1, "Scale"),
            "indexing" => (4, "Indexing"),
            "count" => (4, "u64"),
            "lane" => (5, "u64"),
            "amount" => (6, "u64"),
            "left" | "right" => (7, "u64"),
            "float" => (8, "u64"),
            "lsl" => (12, "u64"),
            "imm12" | "bitmask" => (13, "u64"),
            _ => return Self::number(name, kind),
        };
        Ok(Self::value(name, format!("Kind::{}", camel_case(kind)), width, ty))
    }

    /// Parses the likes of `u12`, `s4*3` and `u5*U`.
    fn number(name: &str, kind: &str) -> Result<Self> {
        let (digits, unit) = kind[1..].split_once('*').unwrap_or((&kind[1..], "1"));
        let (width, signed) = (digits.parse()?, kind.starts_with('s'));
        let unit = if unit == "U" { "None".into() } else { format!("Some({unit})") };
        let rust = format!("Kind::Number {{ signed: {signed}, width: {width}, unit: {unit} }}");
        Ok(Self::value(name, rust, width, if signed { "i64" } else { "u64" }))
    }

    /// The parameter of a constructor that gives this operand.
    fn rust_param(&self) -> String {
        let is_primitive =
            matches!(&*self.ty, "XReg" | "ZReg" | "PReg" | "Regs" | "u64" | "i64" | "Indexing");
        format!(", {}: {}{}", self.variable(), if is_primitive { "" } else { "&" }, self.ty)
    }

    fn variable(&self) -> String {
        format!("r#{}", self.name.to_lowercase())
    }
}

struct Choice {
    name: String,
    options: Vec<(String, u32)>,
}

impl Choice {
    fn width(&self) -> u32 {
        self.options.iter().map(|(_, bits)| u32::BITS - bits.leading_zeros()).max().unwrap_or(0)
    }
}

struct Row<'a> {
    name: &'a str,
    /// The sizes, then the others in the order of the syntax.
    operands: Vec<Operand>,
    /// The `Piece`s of the syntax, as Rust.
    pieces: Vec<String>,
    encoding: &'a str,
    sizes: &'a str,
    accesses_memory: bool,
}

impl<'a> Row<'a> {
    fn parse(line: &'a str, choices: &[Choice]) -> Result<Self> {
        let columns: Vec<_> = line.split(" | ").map(str::trim).collect();
        let [name, syntax, encoding, ref sizes @ ..] = columns[..] else {
            return Err("a row has at least three columns".into());
        };
        let sizes = sizes.first().copied().unwrap_or_default();
        let has_size = |size: &&str| {
            syntax.contains(&format!("<{size}"))
                || sizes.contains(size)
                || encoding.split(' ').any(|word| word == *size)
        };
        let size_operand =
            |size| Operand::value(size, format!("Kind::Size(Which::{size})"), 2, "Size");
        let mut row = Self {
            name,
            operands: ["T", "U"].into_iter().filter(has_size).map(size_operand).collect(),
            pieces: Vec::new(),
            encoding,
            sizes,
            accesses_memory: syntax.contains(", [<"),
        };
        for (index, text) in syntax.split(['<', '>']).enumerate() {
            let piece = if index % 2 == 0 {
                format!("Text({text:?})")
            } else {
                row.placeholder(text, choices)?
            };
            row.pieces.push(format!("Piece::{piece}"));
        }
        Ok(row)
    }

    /// Gives the piece for what stands between `<` and `>`, and adds any operand that is new.
    fn placeholder(&mut self, text: &str, choices: &[Choice]) -> Result<String> {
        let operand = match (text, text.split_once(':')) {
            ("T", _) => return Ok("Lane(0)".into()),
            ("T/2", _) => return Ok("Lane(-1)".into()),
            ("T/4", _) => return Ok("Lane(-2)".into()),
            ("T*2", _) => return Ok("Lane(1)".into()),
            ("T.v", _) => return Ok("Arrangement".into()),
            ("U", _) => return Ok("Element".into()),
            ("U.s", _) => return Ok("ScalarElement".into()),
            ("U.lsl", _) => return Ok("ElementShift".into()),
            ("target", _) => return Ok("Target".into()),
            _ if text.starts_with(char::is_uppercase) => Operand::register(text)?,
            (_, Some((name, kind))) => Operand::immediate(name, kind, choices)?,
            _ => return Err(format!("unknown placeholder `{text}`").into()),
        };
        let index = self.position(&operand.name).unwrap_or_else(|_| {
            self.operands.push(operand);
            self.operands.len() - 1
        });
        Ok(format!("Operand({index})"))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.operands.iter().position(|operand| operand.name == name);
        Ok(position.ok_or_else(|| format!("the syntax has no operand `{name}`"))?)
    }

    /// The fixed bits, and the `Field`s as Rust.
    fn fields(&self) -> Result<(u32, Vec<String>)> {
        let (mut fixed, mut fields, mut position) = (0, Vec::new(), 32u32);
        for word in self.encoding.split(' ') {
            let literal = u32::from_str_radix(word, 2).ok();
            let (width, field) =
                if literal.is_some() { (word.len() as u32, None) } else { self.field(word)? };
            position = position.checked_sub(width).ok_or("the encoding has more than 32 bits")?;
            fixed |= literal.unwrap_or(0) << position;
            fields.extend(
                field.map(|field| format!("Field {{ at: {position}, width: {width}, {field} }}")),
            );
        }
        if position != 0 {
            return Err(format!("the encoding lacks {position} bits").into());
        }
        Ok((fixed, fields))
    }

    fn field(&self, word: &str) -> Result<(u32, Option<String>)> {
        let (word, inverted) = word.strip_prefix('!').map_or((word, false), |word| (word, true));
        let (name, slice) = word.split_once('[').unwrap_or((word, ""));
        let which = if name.contains('U') { "Which::U" } else { "Which::T" };
        let (source, mut width) = match name {
            "sf" | "sf:U" => (format!("IsDouble({which})"), 1),
            "ftype" | "ftype:U" => (format!("FloatType({which})"), 2),
            "T.bit" => ("SizeBit".into(), 5),
            "T^sign" | "U^sign" => (format!("LoadType({which}, {})", self.position("sign")?), 2),
            _ => {
                let index = self.position(name)?;
                (format!("Operand({index})"), self.operands[index].width)
            }
        };
        let mut low = 0;
        if let Some((high, from)) = slice.trim_end_matches(']').split_once(':') {
            low = from.parse()?;
            width = high.parse::<u32>()? - low + 1;
        }
        Ok((width, Some(format!("low: {low}, inverted: {inverted}, source: Source::{source}"))))
    }
}

/// The generated text, in parts.
#[derive(Default)]
struct Code {
    choices: Vec<Choice>,
    enums: String,
    variants: String,
    forms: String,
    methods: String,
    isle: String,
}

impl Code {
    /// Adds the likes of `Name: first second=8 third`.
    fn add_choice(&mut self, text: &str) -> Result<()> {
        let (name, list) = text.split_once(": ").ok_or("a choice needs a colon")?;
        let mut options: Vec<(String, u32)> = Vec::new();
        for option in list.split(' ') {
            options.push(match option.split_once('=') {
                Some((option, bits)) => (option.into(), bits.parse()?),
                None => (option.into(), options.last().map_or(0, |(_, bits)| bits + 1)),
            });
        }
        let names: Vec<_> = options.iter().map(|(option, _)| camel_case(option)).collect();
        let variants: String = names
            .iter()
            .zip(&options)
            .map(|(name, (_, bits))| format!("{name} = {bits}, "))
            .collect();
        writeln!(self.isle, "(type {name} extern (enum {}))", names.join(" "))?;
        writeln!(
            self.enums,
            "#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[allow(dead_code, reason = \"the manual has choices that no rule makes\")]
            pub(crate) enum {name} {{ {variants} }}
            impl From<&{name}> for Arg {{ fn from(choice: &{name}) -> Arg {{ Arg::Value(*choice as i64) }} }}"
        )?;
        self.choices.push(Choice { name: name.into(), options });
        Ok(())
    }

    fn add_row(&mut self, row: &Row, has_constructor: bool) -> Result<()> {
        let variant = camel_case(row.name);
        let (fixed, fields) = row.fields()?;
        let kinds: Vec<_> = row.operands.iter().map(|operand| &*operand.kind).collect();
        writeln!(self.variants, "{variant},")?;
        writeln!(
            self.forms,
            "Row {{ fixed: {fixed:#010x}, fields: &[{}], operands: &[{}], syntax: &[{}], #[cfg(test)] sizes: {:?} }},",
            fields.join(", "),
            kinds.join(", "),
            row.pieces.join(", "),
            row.sizes,
        )?;
        if has_constructor { self.add_constructor(row, &variant) } else { Ok(()) }
    }

    fn add_constructor(&mut self, row: &Row, variant: &str) -> Result<()> {
        let name = row.name;
        let inputs = || row.operands.iter().filter(|operand| operand.is_read);
        let result = row.operands.iter().find(|operand| operand.is_written);
        let result = result.map_or("Unit", |operand| &operand.ty);
        let (flags_type, flags_param, trap) = match row.accesses_memory {
            true => ("MemFlagsData ", ", flags: MemFlagsData", "flags.trap_code()"),
            false => ("", "", "None"),
        };

        let types: Vec<_> = inputs().map(|operand| &*operand.ty).collect();
        writeln!(self.isle, "(decl {name} ({flags_type}{}) {result})", types.join(" "))?;
        writeln!(self.isle, "(extern constructor {name} emit_{name})")?;

        let params: String = inputs().map(Operand::rust_param).collect();
        let args: Vec<_> =
            inputs().map(|operand| format!("{}.into()", operand.variable())).collect();
        let finish = match result {
            "Unit" => ";",
            "Regs" => "",
            _ => "[0]",
        };
        writeln!(
            self.methods,
            "fn emit_{name}(&mut self{flags_param}{params}) -> {result} {{ self.emit_form(Form::{variant}, &[{}], {trap}){finish} }}",
            args.join(", ")
        )?;
        Ok(())
    }
}
