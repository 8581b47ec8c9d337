use qat_model_run::Libqat;
use serde_json::{Value, json};
use test_support::run;

use crate::rig::on_model;

#[test]
fn probe_lists_the_library_devices_and_instances() {
    let report = probe("services=sym+asym/dc");
    for name in ["library", "devices", "vfio", "instances"] {
        assert_eq!(check(&report, name)["ok"], true, "{report:#}");
    }
    assert!(report["library"].as_str().unwrap().starts_with(&Libqat::chosen().name()[..3]), "{report:#}");
    assert_eq!(column(&report["devices"], "model"), ["4xxxvf"; 2]);
    assert_eq!(column(&report["devices"], "access"), ["granted"; 2]);
    let (crypto, compression) = (vec![json!(["asym", "sym"]); 2], vec![json!(["dc"]); 4]);
    assert_eq!(column(&report["instances"], "services"), [crypto, compression].concat());
    let completion = if Libqat::chosen() == Libqat::V26_08 { "event" } else { "polled" };
    assert_eq!(column(&report["instances"], "completion"), [completion; 6]);
    assert_eq!((&report["backends"][0], &report["device_model"]), (&json!("qat"), &json!(true)));
}

#[test]
fn probe_gives_a_fix_for_each_thing_missing() {
    for (settings, name, fix) in [
        ("vfs=0", "devices", "Xeon"),
        ("vfs=0", "vfio", "vfio-pci"),
        ("vfs=2,hang_vf=1", "instances", "reset"),
        ("services=dc", "instances", "ServicesEnabled"),
        ("vfs=1,pin_limit_mib=8", "instances", "dmesg"),
    ] {
        let report = probe(settings);
        let check = check(&report, name);
        assert!(check["ok"] == false && check["fix"].as_str().unwrap().contains(fix), "{settings}: {check}");
    }
}

#[test]
fn probe_advises_on_a_host_with_physical_functions() {
    let report = probe("devices=2,nodes=2,domains=1");
    let resets = check(&report, "resets");
    assert!(resets["ok"] == true && resets["fix"].as_str().unwrap().contains("auto_reset"), "{resets}");
    let errata = check(&report, "errata")["found"].as_str().unwrap();
    assert!(errata.contains(Libqat::chosen().name()), "{errata}");
    assert_eq!(errata.contains("PCI domain"), Libqat::chosen() == Libqat::V24_02, "{errata}");
}

/// The model refuses to pin more than its limit, as the kernel does.
#[test]
fn the_memory_that_probe_asks_for_is_enough_to_start() {
    for services in ["sym+asym", "asym", "sym", "dc"] {
        let report = probe(&format!("services={services},vfs=2,pin_limit_mib=48"));
        assert!(check(&report, "memlock")["found"].as_str().unwrap().contains("need up to 48 MiB to start"));
        assert_eq!(report["backends"][0], "qat", "{report:#}");
    }
}

#[test]
fn probe_says_in_words_what_is_missing_and_that_the_model_is_not_hardware() {
    let text = run(on_model("vfs=0").arg("probe")).success();
    let mut from_devices = text.lines().skip_while(|line| !line.contains("devices"));
    assert!(from_devices.next().unwrap().starts_with("missing"), "{text}");
    assert!(from_devices.next().unwrap().contains("fix: "), "{text}");
    assert!(text.contains("not hardware"), "{text}");
}

fn probe(settings: &str) -> Value {
    let text = run(on_model(settings).args(["probe", "--json"])).success();
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
