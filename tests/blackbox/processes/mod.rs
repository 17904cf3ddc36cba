//! The processes in a box, on each runtime and kind of machine.

mod boxes;
mod cgroups;
mod confinement;
mod distributions;
mod lifetime;
mod limits;
mod machines;
mod runtimes;
mod terminal;
