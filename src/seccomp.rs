//! Compiles a table of system calls into a seccomp filter, and installs it.
//!
//! The filter is a binary search. The kernel runs it once for each call number as it is installed,
//! so a flat list would slow every launch.

use std::io;

use crate::sys::security::{Instruction, install_filter};

#[cfg(not(all(target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("appbox has a seccomp filter only for x86-64 and little-endian AArch64");

/// The audit values of the native ABI and of its 32-bit companion.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURES: [u32; 2] = [0xc000_003e, 0x4000_0003];
#[cfg(target_arch = "aarch64")]
const ARCHITECTURES: [u32; 2] = [0xc000_00b7, 0x4000_0028];

/// x32 shares x86-64's audit value, and marks its calls with this bit.
const X32_BIT: u32 = 0x4000_0000;
/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
/// So few calls are compared one by one.
const MAX_IN_A_ROW: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Allow,
    /// The call does nothing, and returns this error. With 0 it seems to succeed.
    Errno(i32),
}

/// What becomes of one system call. Arguments are counted from 0. Only their low 32 bits are
/// compared, as the kernel reads them, so that high bits cannot slip a value past.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Always(Action),
    IfOneOf { argument: u32, values: &'static [u32], then: Action, otherwise: Action },
    IfFlag { argument: u32, flag: u32, then: Action, otherwise: Action },
}

pub struct Filter {
    /// Rules by call number.
    pub native: Vec<(u32, Rule)>,
    /// The same for i386 or 32-bit Arm.
    pub compat: Vec<(u32, Rule)>,
    /// For a call that has no rule.
    pub default: Action,
}

impl Filter {
    /// Binds this thread and all that it starts. It needs `no_new_privs`.
    pub fn install(self) -> io::Result<()> {
        let mut program = Assembler::default();
        let default = program.action(self.default);
        let absent = program.action(Action::Errno(libc::ENOSYS));
        let mut next = program.statement(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS);
        let [native, compat] = ARCHITECTURES;
        for (architecture, mut calls) in [(compat, self.compat), (native, self.native)] {
            calls.sort_by_key(|(number, _)| *number);
            let search = program.search(&calls, default);
            program.jump(libc::BPF_JGE, X32_BIT, absent, search);
            let section = program.load(NUMBER);
            next = program.jump(libc::BPF_JEQ, architecture, section, next);
        }
        program.load(ARCHITECTURE);
        program.reversed.reverse();
        install_filter(&program.reversed)
    }
}

/// An instruction's place, counted from the end of the program.
type Label = usize;

/// Writes a program from its end to its start. BPF jumps only forwards, so the target of each jump
/// is then known already.
#[derive(Default)]
struct Assembler {
    reversed: Vec<Instruction>,
    /// Calls with the same rule share its instructions.
    written: Vec<(Rule, Label)>,
}

impl Assembler {
    fn search(&mut self, calls: &[(u32, Rule)], default: Label) -> Label {
        if calls.len() > MAX_IN_A_ROW {
            let (low, high) = calls.split_at(calls.len() / 2);
            let (above, below) = (self.search(high, default), self.search(low, default));
            return self.jump(libc::BPF_JGE, high[0].0, above, below);
        }
        let mut next = default;
        for &(number, rule) in calls {
            let body = self.rule(rule);
            next = self.jump(libc::BPF_JEQ, number, body, next);
        }
        next
    }

    fn action(&mut self, action: Action) -> Label {
        self.rule(Rule::Always(action))
    }

    fn rule(&mut self, rule: Rule) -> Label {
        if let Some((_, label)) = self.written.iter().find(|(written, _)| *written == rule) {
            return *label;
        }
        let label = match rule {
            Rule::Always(Action::Allow) => self.statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW),
            Rule::Always(Action::Errno(errno)) => {
                self.statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
            }
            Rule::IfOneOf { argument, values, then, otherwise } => {
                let (then, mut next) = (self.action(then), self.action(otherwise));
                for &value in values {
                    next = self.jump(libc::BPF_JEQ, value, then, next);
                }
                self.load(ARGUMENTS + 8 * argument)
            }
            Rule::IfFlag { argument, flag, then, otherwise } => {
                let (then, otherwise) = (self.action(then), self.action(otherwise));
                self.jump(libc::BPF_JSET, flag, then, otherwise);
                self.load(ARGUMENTS + 8 * argument)
            }
        };
        self.written.push((rule, label));
        label
    }

    /// The program goes on with the instruction that was written last.
    fn load(&mut self, offset: u32) -> Label {
        self.statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
    }

    fn jump(&mut self, test: u32, k: u32, if_so: Label, if_not: Label) -> Label {
        let distance =
            |to| u8::try_from(self.reversed.len() - to).expect("the filter fits short jumps");
        let code = (libc::BPF_JMP | test | libc::BPF_K) as u16;
        self.reversed.push(Instruction { code, jt: distance(if_so), jf: distance(if_not), k });
        self.reversed.len()
    }

    fn statement(&mut self, code: u32, k: u32) -> Label {
        self.reversed.push(Instruction { code: code as u16, jt: 0, jf: 0, k });
        self.reversed.len()
    }
}
