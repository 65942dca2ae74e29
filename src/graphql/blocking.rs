/// Runs CPU-bound `work` on the current thread. Unless `is_small`, the runtime first moves this thread's other tasks
/// elsewhere, which costs more than small work itself.
pub(super) fn run_cpu_bound<T>(is_small: bool, work: impl FnOnce() -> T) -> T {
    if is_small { work() } else { tokio::task::block_in_place(work) }
}
