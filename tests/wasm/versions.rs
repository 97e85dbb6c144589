//! A loop around short loops runs without their stubs, and with them once they are long.

use crate::pair::{self, Pair, count_checks};
use cranelift_scalable::wasm::{Options, Prepared, Reason};
use wasmtime::{OperatorCost, Trap};

/// Where the rows are, above a table of their lengths.
const ROWS: u32 = 40_000;

/// The length of row `$j`, from that table.
const LISTED: &str = "(i32.load16_u (i32.shl (local.get $j) (i32.const 1)))";

/// A module whose `run(rows, n)` adds one to each byte of each row, and then does `after`. The
/// loop over the rows has a result, and stands on an operand.
fn nest(length: &str, after: &str) -> String {
    format!(
        r#"(module (memory (export "memory") 1)
        (func (export "run") (param $rows i32) (param $n i32) (result i32)
            (local $i i32) (local $j i32) (local $length i32)
            (i32.add (i32.const 1000000) (block $out (result i32) (i32.mul (i32.const 2)
                (block $double (result i32) (loop $rows (result i32)
                    (local.set $length {length})
                    (local.set $i (i32.const 0))
                    (loop $row
                        (i32.store8 offset={ROWS} (local.get $i)
                            (i32.add (i32.load8_u offset={ROWS} (local.get $i)) (i32.const 1)))
                        (local.set $i (i32.add (local.get $i) (i32.const 1)))
                        (br_if $row (i32.lt_u (local.get $i) (local.get $length))))
                    {after}
                    (local.set $j (i32.add (local.get $j) (i32.const 1)))
                    (br_if $rows (i32.ne (local.get $j) (local.get $rows)))
                    (i32.const 7))))))))"#
    )
}

/// A pair, and a count of the iterations that are left to the Wasm code of our side.
fn watched(source: &str) -> (Pair, impl Fn() -> u32 + use<>) {
    let mut pair = Pair::new(&pair::config(), source, &Options::default());
    let checks = count_checks(&mut pair.ours.store);
    (pair, checks)
}

fn list(pair: &mut Pair, lengths: &[u16]) {
    pair.write(0, &Vec::from_iter(lengths.iter().flat_map(|length| length.to_le_bytes())));
}

#[test]
fn a_single_long_row_gets_its_kernel() {
    let (mut pair, checks) = watched(&nest("(local.get $n)", ""));
    assert_eq!(pair.call("run", &[1, 9000]), Ok(vec![1_000_014]));
    assert!(checks() < 10);
}

#[test]
fn rows_that_grow_get_their_kernel_in_time() {
    let (mut pair, checks) = watched(&nest("(i32.shr_u (local.get $j) (i32.const 5))", ""));
    pair.call("run", &[12_000, 0]).unwrap();
    let all: u32 = (0..12_000).map(|row| row >> 5).sum();
    assert!(checks() < all / 2);
}

#[test]
fn rows_that_stay_short_lose_their_stubs() {
    let (mut pair, checks) = watched(&nest(LISTED, ""));
    list(&mut pair, &[&[3; 5000][..], &[2000]].concat());
    pair.call("run", &[5001, 0]).unwrap();
    assert!(checks() > 5000 * 4 + 2000);
}

#[test]
fn rows_win_their_stubs_back_and_keep_them_while_some_are_long() {
    let (mut pair, checks) = watched(&nest(LISTED, ""));
    list(&mut pair, &[1; 10_000]);
    pair.call("run", &[10_000, 0]).unwrap();
    checks();
    list(&mut pair, &[&[1, 1, 2000][..], &[1; 97]].concat().repeat(100));
    pair.call("run", &[10_000, 0]).unwrap();
    assert!(checks() < 25_000);
}

#[test]
fn both_versions_leave_as_the_loop_did() {
    let leave = "(if (i32.eq (local.get $j) (i32.const 4200)) (then
        (drop (block $stay (result i32) (local.get $j)
            (br_table $stay $double $out 5 (i32.and (local.get $rows) (i32.const 3)))))
        (drop (br_if $out (i32.const 9) (i32.and (local.get $rows) (i32.const 4))))
        (if (i32.and (local.get $rows) (i32.const 8)) (then (br $double (i32.const 11))))))";
    let results = [(0, 1_000_014), (1, 1_008_400), (2, 1_004_200), (3, 4200)];
    let results = results.into_iter().chain([(4, 1_000_009), (8, 1_000_022)]);
    for (length, counts_fuel) in [
        ("(local.get $n)", false),
        ("(local.get $n)", true),
        ("(i32.add (local.get $n) (i32.shr_u (local.get $j) (i32.const 9)))", false),
        (LISTED, false),
    ] {
        let mut pair = Pair::new(
            pair::config().consume_fuel(counts_fuel),
            nest(length, leave),
            &Options::default(),
        );
        for n in [1, 400] {
            list(&mut pair, &[n; 4400]);
            for (way, result) in results.clone() {
                assert_eq!(pair.call("run", &[4224 + way, n.into()]), Ok(vec![result]));
            }
            assert_eq!(pair.runs_a_kernel(|pair| _ = pair.call("run", &[9, n.into()])), n > 1);
        }
    }
}

#[test]
fn predicting_a_length_does_not_trap() {
    let is_large = "(i32.ge_u (local.get $n) (i32.const 2))";
    let is_huge = "(i32.ge_u (local.get $n) (local.get $rows))";
    for (divisor, others) in [("(local.get $n)", [2, 7]), (is_large, [2, !0]), (is_huge, [3, !0])] {
        // The test comes before the loop, where the division would be too early.
        let source = nest(&format!("(i32.div_u (i32.const 9000) {divisor})"), "").replace(
            "(local.set $length",
            "(i32.store (i32.const 0) (i32.const 1)) (local.set $length",
        );
        let mut pair = Pair::new(&pair::config(), source, &Options::default());
        assert_eq!(pair.call("run", &[3, 0]), Err(Trap::IntegerDivisionByZero));
        assert!(pair.runs_a_kernel(|pair| {
            for n in others {
                pair.call("run", &[3, n]).unwrap();
            }
        }));
    }
}

#[test]
fn rows_of_erratic_length_get_no_stub_where_no_plain_version_can_take_over() {
    let call = "(drop (call 0 (i32.const 0) (i32.const 0)))";
    let field = "(i32.load (local.get $n))";
    for (length, is_erratic) in
        [(LISTED, true), ("(local.get $n)", false), (field, false), ("(local.get $j)", false)]
    {
        let pair = Pair::new(&pair::config(), nest(length, call), &Options::default());
        let reason = pair.prepared.remarks()[1].outcome.as_ref().err();
        assert_eq!(reason, is_erratic.then_some(&Reason::ErraticLength), "{length}");
    }
}

#[test]
fn a_choice_is_free_where_fuel_is_counted() {
    let costs = OperatorCost { Else: 0, End: 0, ..crate::fuel::uneven_costs() };
    let mut config = pair::config();
    config.consume_fuel(true).operator_cost(costs);
    let mut pair = Pair::new(&config, nest("(local.get $n)", ""), &Options::default());
    let inspected = Prepared::inspect(
        pair.ours.store.engine(),
        nest("(local.get $n)", ""),
        &Options::default(),
    );
    // The one `i32.store8` is there twice.
    let store = [0x3a, 0x00, 0xc0, 0xb8, 0x02];
    let rewritten = inspected.unwrap().inspection().rewritten.clone();
    assert_eq!(rewritten.windows(store.len()).filter(|bytes| *bytes == store).count(), 2);
    for fuel in (0..20_000).step_by(97).chain([u64::MAX]) {
        for n in [3, 900] {
            pair.set_fuel(fuel);
            _ = pair.call("run", &[5, n]);
        }
    }
}
