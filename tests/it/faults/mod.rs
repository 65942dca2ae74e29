//! Fault injection: no failure may lose or duplicate a row. The tests are short by default; `scripts/faults` runs
//! them with more iterations.

mod cluster;
mod disconnects;
mod disk;
mod fixture;
mod kills;
mod retries;
mod subscribers;
mod webhooks;

pub use fixture::wait_until_idle;

fn create_seeded_rng() -> rand::rngs::StdRng {
    let seed = crate::support::get_env_u64("FAULT_SEED", 1);
    println!("FAULT_SEED={seed}");
    rand::SeedableRng::seed_from_u64(seed)
}
