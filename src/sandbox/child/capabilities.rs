//! The capabilities that a process has in a user namespace that it has made.

use rustix::io::{Errno, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Every bit that could stand for a capability. The kernel answers `EINVAL` past the last that it knows.
fn each() -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit))
}

/// Lets them survive one `exec`, after which [`stop_inheriting`] must be called.
pub fn keep_across_exec() -> Result<()> {
    let held = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { inheritable: held.permitted, ..held })?;
    for capability in each() {
        if held.permitted.contains(capability) {
            thread::configure_capability_in_ambient_set(capability, true)?;
        }
    }
    Ok(())
}

/// Empties the inheritable set, and with it the ambient one.
pub fn stop_inheriting() -> Result<()> {
    let held = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { inheritable: CapabilitySet::empty(), ..held })
}

/// Empties every set. That includes the bounding set, or uid 0 would get them all back at `exec`.
pub fn drop_all() -> Result<()> {
    for capability in each() {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) if capability.bits() > 1 => break,
            // bubblewrap has dropped them all, and with them the right to drop one.
            Err(_) if thread::capability_is_in_bounding_set(capability) != Ok(true) => {}
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
}
