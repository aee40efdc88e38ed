//! Decoding, evaluation and mapping: `cargo bench --features bench --bench engine`.

mod common;

use std::hint::black_box;

use common::{Fleet, RULES};
use criterion::{Criterion, criterion_group, criterion_main};
use kube::core::DynamicObject;
use kubewake::bench::Rig;

fn decoding(criterion: &mut Criterion) {
    let rig = Rig::new(RULES);
    let cluster = Fleet::new().cluster(1, false, 1);
    let clusters = rig.watch("Cluster");
    let mut group = criterion.benchmark_group("decode a Cluster");
    group.bench_function("projected", |bencher| bencher.iter(|| rig.decode(clusters, black_box(&cluster))));
    group.bench_function("DynamicObject", |bencher| {
        bencher.iter(|| serde_json::from_str::<DynamicObject>(black_box(&cluster)).unwrap())
    });
}

fn evaluation(criterion: &mut Criterion) {
    let rig = Rig::new(RULES);
    let fleet = Fleet::new();
    let [paused, running] = [true, false].map(|paused| rig.decode(rig.watch("Cluster"), &fleet.cluster(1, paused, 1)));
    assert!(rig.passes(&paused, &running) && !rig.passes(&running, &running));
    let mut group = criterion.benchmark_group("evaluate the move rule");
    group.bench_function("unpause", |bencher| bencher.iter(|| rig.passes(black_box(&paused), &running)));
    group.bench_function("no change", |bencher| bencher.iter(|| rig.passes(black_box(&running), &running)));
}

fn mapping(criterion: &mut Criterion) {
    let mut rig = Rig::new(RULES);
    let fleet = Fleet::new();
    let clusters = rig.watch("Cluster");
    let machines = rig.watch("Machine");
    rig.list(clusters, (0..1000).map(|number| fleet.cluster(number, true, 1)));
    rig.list(machines, (0..20_000).map(|number| fleet.machine(number / 20, number, 1)));
    assert_eq!(rig.drain(), 20_000, "the catch-up");
    let [paused, running] = [true, false].map(|paused| rig.decode(clusters, &fleet.cluster(7, paused, 1)));
    criterion.bench_function("pause, unpause and map to 20 of 20,000 Machines", |bencher| {
        bencher.iter(|| {
            rig.modified(clusters, &paused);
            rig.modified(clusters, &running);
            assert_eq!(rig.drain(), 20);
        });
    });
}

criterion_group!(benches, decoding, evaluation, mapping);
criterion_main!(benches);
