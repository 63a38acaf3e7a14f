//! From a call's JSON to a signed, chained decision.

use std::hint::black_box;

use anyhow::{Result, ensure};
use ed25519_dalek::{Signer, SigningKey};

use crate::ours::{ARGS, DENIED, Ledger};
use crate::peer::Tenuo;
use crate::{AtMost, Report, median, micros};

/// The sides take turns, so that whatever slows the machine slows all.
const ROUNDS: usize = 41;
const CALLS: u64 = 500;

pub fn run(report: &Report) -> Result<()> {
    let ((mut ledger, _), peer) = (Ledger::new()?, Tenuo::new()?);
    let key = SigningKey::from_bytes(&[3; 32]);
    for args in DENIED {
        ensure!(ledger.permit(args).is_err() && peer.check(args).is_err(), "{args} is allowed");
    }
    let mut times: [Vec<f64>; 4] = Default::default();
    for _ in 0..ROUNDS {
        let proof = peer.prove(ARGS)?;
        let round = [
            micros(CALLS, || ledger.permit(black_box(ARGS)).map(keep))?,
            micros(CALLS, || Ok(key.sign(black_box(&[7; 32]))).map(keep))?,
            micros(CALLS, || peer.check(black_box(ARGS)).map(keep))?,
            micros(CALLS, || peer.check_received(black_box(ARGS), &proof).map(keep))?,
        ];
        times.iter_mut().zip(round).for_each(|(times, time)| times.push(time));
    }
    let [ours, bare, check, received] = times.map(median);
    for (beside, peer, goal) in [
        ("one bare Ed25519 signature", bare, 1.8),
        ("Tenuo's Guard::check", check, 0.5),
        ("Tenuo's Guard::check_received", received, 0.5),
    ] {
        report.row(
            &format!("parse, decide, sign / {beside}"),
            ours,
            peer,
            "µs",
            Some(AtMost(goal)),
        );
    }
    Ok(())
}

fn keep<T>(value: T) {
    black_box(value);
}
