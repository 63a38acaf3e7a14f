//! The faults that strike every workflow at once.

use std::time::Duration;

use fastrand::Rng;
use permitslip::testing::DevServer;
use permitslip_tests::{Postgres, Rig, WorkerProcess};
use sqlx::Connection;
use tokio::time::sleep;

use super::Journal;
use crate::WORKER;
use crate::store::Store;

/// The most calls that start between two faults.
const CALM: u64 = 150;

const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Fault {
    KillWorker,
    KillWorkers,
    KillTemporal,
    CrashPostgres,
    LockStore,
    ReviseFacts,
}

pub struct Weather<'a> {
    rig: &'a Rig,
    store: Store,
    workers: Vec<WorkerProcess>,
    temporal: DevServer,
    postgres: Option<Postgres>,
}

impl<'a> Weather<'a> {
    pub fn new(
        rig: &'a Rig,
        store: Store,
        temporal: DevServer,
        postgres: Option<Postgres>,
    ) -> Self {
        Self { rig, store, workers: Vec::new(), temporal, postgres }
    }

    /// Deals faults from shuffled decks, so that even a short run meets each, until so many calls
    /// have started.
    pub async fn rage(&mut self, random: &mut Rng, journal: &Journal, calls: u64) {
        use Fault::*;
        let mut deck =
            vec![KillWorker, KillWorker, KillWorkers, KillTemporal, LockStore, ReviseFacts];
        deck.extend(self.postgres.is_some().then_some(CrashPostgres));
        let decks = calls.div_ceil(CALM * deck.len() as u64);
        let (faults, mut struck) = (decks * deck.len() as u64, 0);
        self.hire();
        for _ in 0..decks {
            random.shuffle(&mut deck);
            for &fault in &deck {
                struck += 1;
                while journal.count("calls planned") < calls * struck / faults {
                    self.supervise().await;
                }
                // Workers that have not got going would lose nothing.
                let (bank, starts) = (self.rig.bank(), self.rig.bank().starts());
                for _ in (0..100).take_while(|_| bank.starts() < starts + 3) {
                    self.supervise().await;
                }
                journal.tally(self.strike(fault, random).await);
                self.hire();
            }
        }
    }

    /// Starts workers again as a supervisor would, since one that starts while a server is down ends.
    pub async fn supervise(&mut self) {
        sleep(POLL).await;
        self.hire();
    }

    fn hire(&mut self) {
        self.workers.retain_mut(|worker| !worker.has_ended());
        self.workers.resize_with(2, || WorkerProcess::start(WORKER, &self.rig.site));
    }

    async fn strike(&mut self, fault: Fault, random: &mut Rng) -> &'static str {
        let (lapse, victim) = (Duration::from_millis(random.u64(500..7000)), random.usize(..2));
        match fault {
            Fault::KillWorker => {
                self.workers.remove(victim);
                "fault: one worker killed"
            }
            Fault::KillWorkers => {
                self.workers.clear();
                "fault: every worker killed"
            }
            Fault::KillTemporal => {
                self.temporal.restart().await.unwrap();
                "fault: Temporal killed"
            }
            Fault::CrashPostgres => {
                self.postgres.as_mut().unwrap().restart().await.unwrap();
                "fault: PostgreSQL crashed"
            }
            Fault::LockStore => {
                let lock = self.store.lock(self.rig).await;
                sleep(lapse).await;
                lock.close().await.unwrap();
                "fault: store locked"
            }
            Fault::ReviseFacts => {
                self.rig.bank().revise_facts();
                "fault: facts changed"
            }
        }
    }
}
