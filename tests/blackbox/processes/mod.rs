//! The processes in a box, on each runtime and kind of machine.

mod boxes;
mod confinement;
mod lifetime;
mod machines;
mod runtimes;
mod terminal;
