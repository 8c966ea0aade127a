//! Several servers behind a balancer. A step takes 10 ms, and 1 ms for each token.

use titan_cache::StandIn;
use titan_hooks::Policy;
use titan_replay::{Profile, Routing, Served, Trace};

use crate::support::{BLOCK, Request, Run, mooncake, request, server};

fn serve(requests: &[Request], routing: Routing) -> Vec<Served> {
    let workload = Trace::parse(&mooncake(requests), Some(BLOCK)).unwrap().sample(1.0);
    let profile = Profile::from_toml("step_ms = 10\ntoken_ms = 1").unwrap();
    let policies = [(); 2].map(|()| Box::new(StandIn::default()) as Box<dyn Policy>).into();
    let times = profile.step_times(1).unwrap();
    let outcome =
        server(2, 100, 64).simulate_replicas(&workload, times, policies, routing, &mut |_| Ok(()));
    outcome.unwrap().served
}

fn replicas(served: &[Served]) -> Vec<usize> {
    served.iter().map(|it| it.replica).collect()
}

#[test]
fn round_robin_is_each_share_on_a_server_of_its_own() {
    let requests: Vec<_> = (0..20_u32)
        .map(|at| request(f64::from(at / 2) * 17.0, 9, 3, &[1, u64::from(at % 3), 9]))
        .collect();
    let together = serve(&requests, Routing::RoundRobin);
    for replica in 0..2 {
        let share: Vec<_> = requests.iter().skip(replica).step_by(2).cloned().collect();
        let alone = Run::of(&share, server(2, 100, 64)).outcome.served;
        let own = together.iter().skip(replica).step_by(2).map(|&it| Served { replica: 0, ..it });
        assert_eq!(own.collect::<Vec<_>>(), alone);
    }
}

#[test]
fn least_loaded_keeps_clear_of_a_long_answer() {
    let short = |at: u32| request(f64::from(at) * 100.0, 4, 1, &[at.into()]);
    let requests = [request(0.0, 4, 100, &[0]), short(1), short(2), short(3)];
    assert_eq!(replicas(&serve(&requests, Routing::LeastLoaded)), [0, 1, 1, 1]);
}

#[test]
fn affinity_follows_a_conversation_but_not_a_shared_opening() {
    let turn = |at: u32, ids: &[u64]| request(f64::from(at) * 100.0, BLOCK * ids.len(), 1, ids);
    let requests =
        [turn(0, &[7, 1, 2]), turn(1, &[7, 3, 4]), turn(2, &[7, 3, 4, 5]), turn(3, &[7, 1, 2, 6])];
    let hits = |served: &[Served]| served.iter().map(|it| it.hit_blocks).collect::<Vec<_>>();
    let served = serve(&requests, Routing::PrefixAffinity);
    assert_eq!((replicas(&served), hits(&served)), (vec![0, 1, 1, 0], vec![0, 0, 3, 3]));
    assert_eq!(hits(&serve(&requests, Routing::RoundRobin)), [0, 0, 1, 1]);

    // Half of the two places for running requests is as far as it lets a replica get ahead.
    let burst = vec![turn(0, &[1, 2]); 4];
    assert_eq!(replicas(&serve(&burst, Routing::PrefixAffinity)), [0, 0, 1, 1]);
}
