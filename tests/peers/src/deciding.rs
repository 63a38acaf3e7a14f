//! From a call's JSON to a signed, chained decision, and the rules alone.

use std::hint::black_box;

use anyhow::{Result, ensure};
use ed25519_dalek::{Signer, SigningKey};

use crate::biscuit::Biscuit;
use crate::cedar::Cedar;
use crate::ours::{ARGS, DENIED, Ledger};
use crate::tenuo::Tenuo;
use crate::{median, micros, report};

/// The sides take turns, so that whatever slows the machine slows all.
const ROUNDS: usize = 41;
const CALLS: u64 = 500;

pub fn run() -> Result<()> {
    let ((mut ledger, _), tenuo, biscuit) = (Ledger::new()?, Tenuo::new()?, Biscuit::new()?);
    let (key, cedar) = (SigningKey::from_bytes(&[3; 32]), Cedar::new(ARGS)?);
    for args in DENIED {
        let signed =
            [ledger.permit(args).is_ok(), tenuo.check(args).is_ok(), biscuit.check(args).is_ok()];
        ensure!(signed == [false; 3] && !Cedar::new(args)?.allows(), "{args} is allowed");
    }
    let call = ledger.call(ARGS)?;
    let mut times: [Vec<f64>; 8] = Default::default();
    for _ in 0..ROUNDS {
        let proof = tenuo.prove(ARGS)?;
        let round = [
            micros(CALLS, || ledger.permit(black_box(ARGS)).map(keep))?,
            micros(CALLS, || Ok(key.sign(black_box(&[7; 32]))).map(keep))?,
            micros(CALLS, || tenuo.check(black_box(ARGS)).map(keep))?,
            micros(CALLS, || tenuo.check_received(black_box(ARGS), &proof).map(keep))?,
            micros(CALLS, || biscuit.check(black_box(ARGS)).map(keep))?,
            micros(CALLS, || biscuit.check_known(black_box(ARGS)).map(keep))?,
            micros(CALLS * 10, || allowed(ledger.allows(black_box(&call))))?,
            micros(CALLS * 10, || allowed(black_box(&cedar).allows()))?,
        ];
        times.iter_mut().zip(round).for_each(|(times, time)| times.push(time));
    }
    let [ours, bare, check, received, token, known, rules, cedar] = times.map(median);
    for (beside, peer, at_most) in [
        ("Tenuo's Guard::check", check, Some(0.5)),
        ("Tenuo's Guard::check_received", received, Some(0.5)),
        ("Biscuit and a signature", token, Some(0.5)),
        ("Biscuit with a known token, and a signature", known, Some(0.5)),
        ("one bare Ed25519 signature", bare, Some(1.8)),
    ] {
        report(&format!("Parse, decide, sign / {beside}"), ours, peer, "µs", at_most);
    }
    report("Rule evaluation / Cedar", rules, cedar, "µs", Some(0.5));
    Ok(())
}

fn allowed(allows: bool) -> Result<()> {
    ensure!(allows, "{ARGS} is denied");
    Ok(())
}

fn keep<T>(value: T) {
    black_box(value);
}
