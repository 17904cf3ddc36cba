//! Doing several things at once, in a process that otherwise has one thread.

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, Scope, ScopedJoinHandle};

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

const MAX_THREADS: u32 = 4;

/// `work` must not fork, and nor must the caller until the scope has ended.
///
/// A scheduler may leave a new thread waiting behind its parent for longer than a launch takes, so
/// this one moves itself to another core.
pub fn spawn_elsewhere<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    let busy = sched_getcpu();
    let thread = Builder::new().spawn_scoped(scope, move || {
        if let Ok(mut cores) = sched_getaffinity(None) {
            cores.unset(busy);
            // It fails where there is no other.
            let _ = sched_setaffinity(None, &cores);
        }
        work()
    })?;
    std::thread::yield_now();
    Ok(thread)
}

/// Passes a panic on.
pub fn outcome_of<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Does each of `jobs`, and those that `step` adds, newest first, until one fails. Each thread has a
/// worker of its own, and these are returned.
pub fn share_out<Job: Send, Worker: Send, E: Send>(
    jobs: Vec<Job>,
    new_worker: impl Fn() -> Worker + Sync,
    step: impl Fn(&mut Worker, Job, &mut Vec<Job>) -> Result<(), E> + Sync,
) -> Result<Vec<Worker>, E> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let state = State { jobs, busy: 0, waiting: 0, has_failed: false };
    let backlog = Backlog { state: Mutex::new(state), changed: Condvar::new() };
    let work = || {
        let mut worker = new_worker();
        while let Some(job) = backlog.take() {
            let mut turn = Turn { backlog: &backlog, added: Vec::new(), is_done: false };
            step(&mut worker, job, &mut turn.added)?;
            turn.is_done = true;
        }
        Ok(worker)
    };
    let threads = sched_getaffinity(None).map_or(1, |cores| cores.count()).min(MAX_THREADS);
    std::thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| spawn_elsewhere(scope, work).ok()).collect();
        let own = work();
        let outcomes: Vec<_> = helpers.into_iter().map(outcome_of).chain([own]).collect();
        outcomes.into_iter().collect()
    })
}

struct Backlog<Job> {
    state: Mutex<State<Job>>,
    changed: Condvar,
}

struct State<Job> {
    jobs: Vec<Job>,
    busy: usize,
    waiting: usize,
    has_failed: bool,
}

impl<Job> Backlog<Job> {
    fn state(&self) -> MutexGuard<'_, State<Job>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<Job> {
        let mut state = self.state();
        while state.jobs.is_empty() && state.busy > 0 && !state.has_failed {
            state.waiting += 1;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiting -= 1;
        }
        let job = state.jobs.pop().filter(|_| !state.has_failed)?;
        state.busy += 1;
        Some(job)
    }
}

/// Ends also when its thread panics, so that no other waits for ever.
struct Turn<'a, Job> {
    backlog: &'a Backlog<Job>,
    added: Vec<Job>,
    is_done: bool,
}

impl<Job> Drop for Turn<'_, Job> {
    fn drop(&mut self) {
        let mut state = self.backlog.state();
        state.jobs.append(&mut self.added);
        state.busy -= 1;
        state.has_failed |= !self.is_done;
        if state.waiting > 0 {
            self.backlog.changed.notify_all();
        }
    }
}
