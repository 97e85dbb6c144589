//! The functions of one case, in CLIF and in C.

/// The size of a cell of `sent` and `seen`, as in `harness.h`.
const CELL_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    I8,
    I16,
    I32,
    I64,
    I128,
    F32,
    F64,
    Fixed,
    Scalable,
    Mask,
}

impl Kind {
    /// Its type in CLIF and in C, and the letter by which `harness.h` knows its size.
    fn names(self) -> (&'static str, &'static str, char) {
        match self {
            Self::I8 => ("i8", "signed char", '1'),
            Self::I16 => ("i16", "short", '2'),
            Self::I32 => ("i32", "int", '4'),
            Self::I64 => ("i64", "long", '8'),
            Self::I128 => ("i128", "__int128", 'q'),
            Self::F32 => ("f32", "float", '4'),
            Self::F64 => ("f64", "double", '8'),
            Self::Fixed => ("i32x4", "fixed", 'q'),
            Self::Scalable => ("i32x4xN", "scalable", 'v'),
            Self::Mask => ("i1x16xN", "svbool_t", 'm'),
        }
    }
}

/// A value, which is named after its cell.
#[derive(Clone, Copy)]
struct Cell {
    kind: Kind,
    index: usize,
}

impl Cell {
    fn clif_load(self) -> String {
        let (index, offset) = (self.index, self.index * CELL_BYTES);
        match self.kind {
            Kind::Mask => format!(
                "v2{index:03} = load.i8x16xN v0+{offset}\nv1{index:03} = mask_from_int v2{index:03}\n"
            ),
            kind => format!("v1{index:03} = load.{} v0+{offset}\n", kind.names().0),
        }
    }

    fn clif_store(self) -> String {
        let (index, offset) = (self.index, self.index * CELL_BYTES);
        match self.kind {
            Kind::Mask => format!(
                "v3{index:03} = mask_to_int.i8x16xN v1{index:03}\nstore v3{index:03}, v1+{offset}\n"
            ),
            _ => format!("store v1{index:03}, v1+{offset}\n"),
        }
    }

    fn clif_name(self) -> String {
        format!("v1{:03}", self.index)
    }

    fn c_name(self) -> String {
        format!("x{}", self.index)
    }

    fn c_declaration(self) -> String {
        format!("{} {}", self.kind.names().1, self.c_name())
    }

    fn c_load(self) -> String {
        let (declaration, index) = (self.c_declaration(), self.index);
        match self.kind {
            Kind::Mask => format!("{declaration} = load_mask(sent[{index}]);\n"),
            kind => format!("{declaration} = *({} *)sent[{index}];\n", kind.names().1),
        }
    }

    fn c_store(self) -> String {
        match (self.kind, self.index) {
            (Kind::Mask, index) => format!("store_mask(seen[{index}], x{index});\n"),
            (kind, index) => format!("*({} *)seen[{index}] = x{index};\n", kind.names().1),
        }
    }
}

fn each(cells: &[Cell], separator: &str, text: impl Fn(Cell) -> String) -> String {
    cells.iter().copied().map(text).collect::<Vec<_>>().join(separator)
}

/// A function's name and signature.
#[derive(Clone)]
struct Interface {
    name: String,
    convention: String,
    params: Vec<Cell>,
    results: Vec<Cell>,
}

impl Interface {
    fn clif(&self) -> String {
        // Clang counts on its callers to extend narrow integers.
        let ty = |cell: Cell| match cell.kind {
            Kind::I8 | Kind::I16 => format!("{} sext", cell.kind.names().0),
            kind => kind.names().0.into(),
        };
        let arrow = if self.results.is_empty() { "" } else { "->" };
        let (params, results) = (each(&self.params, ", ", ty), each(&self.results, ", ", ty));
        format!("%{}({params}) {arrow} {results} {}", self.name, self.convention)
    }

    fn c(&self) -> String {
        let result = self.results.first().map_or("void", |cell| cell.kind.names().1);
        let params = each(&self.params, ", ", Cell::c_declaration);
        let params = if params.is_empty() { "void" } else { &params };
        format!("CONVENTION_{} {result} {}({params})", self.convention, self.name)
    }
}

/// A function that calls the next.
pub struct Link {
    pub name: String,
    own: Interface,
    callee: Interface,
    kept: Vec<Cell>,
}

impl Link {
    pub fn clif(&self) -> String {
        let Self { own, callee, kept, .. } = self;
        let typed = |cell: Cell| format!("{}: {}", cell.clif_name(), cell.kind.names().0);
        let names = |cells| each(cells, ", ", Cell::clif_name);
        let loads = |cells| each(cells, "", Cell::clif_load);
        let stores = |cells| each(cells, "", Cell::clif_store);
        let equals = if callee.results.is_empty() { "" } else { "=" };
        [
            format!("function {} {{\nfn0 = {}\n", own.clif(), callee.clif()),
            "gv0 = symbol %sent\ngv1 = symbol %seen\n".into(),
            format!("block0({}):\n", each(&own.params, ", ", typed)).replace("()", ""),
            "v0 = symbol_value.i64 gv0\nv1 = symbol_value.i64 gv1\n".into(),
            stores(&own.params) + &loads(kept) + &loads(&callee.params),
            format!("{} {equals} call fn0({})\n", names(&callee.results), names(&callee.params)),
            stores(&callee.results) + &stores(kept) + &loads(&own.results),
            format!("return {}\n}}\n", names(&own.results)),
        ]
        .concat()
    }

    pub fn c(&self) -> String {
        let Self { own, callee, kept, .. } = self;
        let names = |cells| each(cells, ", ", Cell::c_name);
        let loads = |cells| each(cells, "", Cell::c_load);
        let stores = |cells| each(cells, "", Cell::c_store);
        [
            format!("{};\n{} {{\n", callee.c(), own.c()),
            stores(&own.params) + &loads(kept) + &loads(&callee.params),
            each(&callee.results, "", |cell| cell.c_declaration() + " = "),
            format!("{}({});\n", callee.name, names(&callee.params)),
            stores(&callee.results) + &stores(kept) + &loads(&own.results),
            format!("return {};\n}}\n", names(&own.results)),
        ]
        .concat()
    }
}

pub struct Chain {
    pub links: [Link; 3],
    /// The letter of each cell.
    pub cells: String,
}

impl Chain {
    /// The second and third links have this signature. The first two keep values across their calls.
    pub fn new(
        seed: u64,
        convention: &str,
        params: &[Kind],
        results: &[Kind],
        kept: &[Vec<Kind>; 2],
    ) -> Self {
        let mut cells = String::new();
        let mut allocate = |kinds: &[Kind]| -> Vec<Cell> {
            let first = cells.len();
            cells.extend(kinds.iter().map(|kind| kind.names().2));
            kinds.iter().zip(first..).map(|(&kind, index)| Cell { kind, index }).collect()
        };
        let mut interface = |name, convention: &str, params, results| Interface {
            name,
            convention: convention.into(),
            params: allocate(params),
            results: allocate(results),
        };
        let interfaces = [
            interface(format!("first_{seed}"), "system_v", &[], &[]),
            interface(format!("middle_{seed}"), convention, params, results),
            interface(format!("last_{seed}"), convention, params, results),
            interface("overwrite".into(), "system_v", &[], &[]),
        ];
        let links = [0, 1, 2].map(|level| Link {
            name: interfaces[level].name.clone(),
            own: interfaces[level].clone(),
            callee: interfaces[level + 1].clone(),
            kept: allocate(kept.get(level).map_or(&[], |kinds| kinds)),
        });
        Self { links, cells }
    }
}
