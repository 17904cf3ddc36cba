//! Many boxes and tunnels, while things are killed and run out.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit, setrlimit};

use super::{Dice, FILL, ROUNDS, alone, boxes, kill};
use crate::support::*;

const APPS: usize = 4;
const TUNNELS_PER_BOX: usize = 25;

struct Client {
    app: usize,
    inside: Inside,
    tunnels: Vec<TcpStream>,
}

struct Soak {
    world: World,
    dice: Dice,
    clients: Vec<Client>,
    /// How many boxes each app has had. Each has left a line in its home.
    launches: [usize; APPS],
}

impl Soak {
    fn launch(&mut self) -> Client {
        let app = self.launches.iter().sum::<usize>() % APPS;
        let script = format!("echo run >> ~/runs; {}", Inside::SCRIPT);
        let inside = Inside::start(&self.world, self.world.run(&format!("app{app}"), &script));
        self.launches[app] += 1;
        Client { app, inside, tunnels: Vec::new() }
    }

    /// Brings every box up to its number of tunnels, by both ways in, and tries each.
    fn exercise(&mut self) {
        for Client { inside, tunnels, .. } in &mut self.clients {
            assert_eq!(inside.verdict("denied.test:443"), 403);
            assert_eq!(inside.connect("denied.test", 443).unwrap_err(), "no such name");
            while tunnels.len() < TUNNELS_PER_BOX {
                tunnels.push(match self.dice.roll(2) {
                    0 => inside.tunnel("a.test:443"),
                    _ => inside.connect("a.test", 443).unwrap(),
                });
            }
            // All are under way at once, so that bytes could end up in the wrong one.
            let sent: Vec<Vec<u8>> = tunnels.iter().map(|_| self.dice.data()).collect();
            for (tunnel, data) in tunnels.iter_mut().zip(&sent) {
                tunnel.send(data);
            }
            for (tunnel, data) in tunnels.iter_mut().zip(&sent) {
                assert!(tunnel.take_bytes(data.len()) == *data, "the data has changed");
            }
        }
        let (status, boxes) = (|| self.world.json(&["daemon", "status"]), self.clients.len());
        eventually("the daemon holds no more than what is open", || {
            let status = status();
            status["boxes"].as_array().unwrap().len() == boxes
                && status["connections"] == boxes * TUNNELS_PER_BOX
        });
        let held = |client: &Client| descriptors_of(client.inside.running.pid());
        let newest = held(self.clients.last().unwrap());
        assert!(self.clients.iter().all(|client| held(client) == newest));
    }

    /// With data on its way, of which no more than a true start may arrive.
    fn kill_daemon(&mut self) {
        let daemon = self.world.daemon_pid().unwrap();
        let (moment, mut cut) = (self.dice.roll(self.clients.len()), Vec::new());
        for (at, client) in self.clients.iter_mut().enumerate() {
            for mut tunnel in client.tunnels.drain(..) {
                let data = self.dice.data();
                let _ = tunnel.write_all(&data);
                cut.push((tunnel, data));
            }
            if at == moment {
                kill(daemon);
            }
        }
        for (mut tunnel, data) in cut {
            let mut arrived = Vec::new();
            let error = tunnel.read_to_end(&mut arrived).err().map(|error| error.kind());
            assert_ne!(error, Some(std::io::ErrorKind::WouldBlock), "a tunnel outlives the daemon");
            assert!(data.starts_with(&arrived), "the data has changed");
        }
    }

    /// A tenth of the boxes, and as many more while they start.
    fn kill_supervisors(&mut self) {
        let mut orphaned = Vec::new();
        for _ in 0..self.clients.len().div_ceil(10) {
            let at = self.dice.roll(self.clients.len());
            let victim = self.clients.swap_remove(at);
            let processes = descendants(victim.inside.running.pid());
            kill(victim.inside.running.pid());
            eventually("its box has gone", || !processes.iter().copied().any(is_alive));
            orphaned.extend(victim.tunnels);

            let mut starting =
                self.world.run(&format!("app{}", victim.app), "exec sleep 999").start();
            self.dice.pick_moment(Duration::from_millis(30));
            starting.signal(Signal::KILL);
            // Whatever were left of its box would keep its output open.
            assert_eq!(starting.finish().status, -9);

            let client = self.launch();
            self.clients.push(client);
        }
        // The daemon gives them some seconds to deliver what was sent.
        orphaned.into_iter().for_each(|mut tunnel| assert_eq!(tunnel.rest(), ""));
    }

    fn exhaust_descriptors(&mut self) {
        let daemon = self.world.daemon_pid().unwrap();
        let limit = |current| {
            let maximum = getrlimit(Resource::Nofile).maximum;
            prlimit(Pid::from_raw(daemon), Resource::Nofile, Rlimit { current, maximum }).unwrap()
        };
        let usual = limit(Some(0)).current;
        let mut waiting = Vec::new();
        for Client { inside, tunnels, .. } in &mut self.clients {
            for host in ["a.test", "denied.test"] {
                let mut stream = inside.proxy();
                stream.send(format!("CONNECT {host}:443 HTTP/1.1\r\n\r\n"));
                waiting.push((host, stream));
            }
            tunnels[0].assert_echoes();
        }
        // The tunnels alone hold this many, so each new descriptor has to wait for an old one.
        limit(Some((2 * self.clients.len() * TUNNELS_PER_BOX) as u64));
        self.clients[0].tunnels.clear();
        self.clients.last_mut().unwrap().tunnels[1].assert_echoes();
        limit(usual);
        for (host, mut stream) in waiting {
            let head = stream.head();
            head.has(if host == "a.test" { "HTTP/1.1 " } else { "HTTP/1.1 403" });
        }
        assert_eq!(self.world.daemon_pid(), Some(daemon));
    }

    fn with_a_full_disk(&mut self) {
        self.world.host(FILL);
        self.exercise();
        self.kill_daemon();
        self.exercise();
        // Clearing away what killed supervisors have left makes room.
        self.world.appbox(&["ps"]).ok();
        self.world.host(FILL);
        self.world.run("app0", "true").fails(125, "No space left");
        self.world.appbox(&["snapshot", "app0"]).fails(1, "No space left");
        self.world.host("rm ~/filler");
    }
}

#[test]
fn no_fault_loses_a_home_lets_a_denied_host_through_or_leaves_anything_behind() {
    alone(soak);
}

fn soak() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let (world, allowed, denied) = (World::new(), Server::echo(), Server::raw(drop));
    world.resolve(&[("a.test:443", &allowed), ("denied.test:443", &denied)], "");
    for app in 0..APPS {
        world.install(&format!("app{app}"), "[network]\nallow = [\"a.test\"]");
        world.run(&format!("app{app}"), "head -c 100000 /dev/urandom > ~/treasure").ok();
    }
    let treasures = |world: &World| world.host("cksum ~/.var/app/*/treasure");
    let treasures_before = treasures(&world);
    // The daemon is not dumpable, so only root can list its descriptors.
    let is_root = rustix::process::geteuid().is_root();
    let idle = is_root.then(|| descriptors_of(world.daemon_pid().unwrap()));

    let mut soak = Soak { world, dice: Dice::new(), clients: Vec::new(), launches: [0; APPS] };
    soak.clients = (0..boxes()).map(|_| soak.launch()).collect();
    for _ in 0..ROUNDS {
        for fault in [Soak::kill_daemon, Soak::kill_supervisors, Soak::exhaust_descriptors] {
            soak.exercise();
            fault(&mut soak);
        }
    }
    soak.with_a_full_disk();
    soak.kill_supervisors();
    soak.exercise();

    let Soak { world, clients, launches, .. } = soak;
    clients.into_iter().for_each(|client| assert_eq!(client.inside.finish().status, 0));
    if let Some(idle) = idle {
        let daemon = world.daemon_pid().unwrap();
        eventually("the daemon has let go of all", || descriptors_of(daemon) <= idle);
    }
    assert_eq!(denied.connections(), 0);
    assert_eq!(treasures(&world), treasures_before);
    for (app, launches) in launches.into_iter().enumerate() {
        assert_eq!(world.read(&format!("~/.var/app/app{app}/runs")), "run\n".repeat(launches));
        assert!(world.log(&[&format!("app{app}")]).iter().any(|line| line["verdict"] == "denied"));
    }
    assert_eq!(world.host("$APPBOX ps --json; ls $XDG_RUNTIME_DIR/appbox/boxes"), "[]\n");

    // The server that nothing has reached can be reached.
    Inside::exec(&world, &["--allow-host", "denied.test"]).tunnel("denied.test:443").rest();
    assert_eq!(denied.connections(), 1);
}

/// But for pipes, of which it keeps a few to use again.
fn descriptors_of(pid: i32) -> usize {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let targets = entries.filter_map(|entry| entry.path().read_link().ok());
    targets.filter(|target| !target.to_string_lossy().starts_with("pipe:")).count()
}
