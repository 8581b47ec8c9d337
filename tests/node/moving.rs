//! docs/from-ingress-nginx.md, step by step and under load.
//!
//! ingress-nginx is played by `old-controller`: our own binary, in a chart with ingress-nginx's names and values.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::symlink;

use test_support::{Process, eventually, repository};

use crate::load::{EVERY_HABIT, Load, Resolver, get};
use crate::node::{Node, finish};
use crate::page::Page;
use crate::shop::Shop;

/// Follows the Ingress's status as external-dns does, but with no delay.
struct Dns(Process);

impl Dns {
    fn follow(node: &Node) -> Self {
        let watch = "exec kubectl --namespace moved get ingress shop --watch \
                     --output 'jsonpath={.status.loadBalancer.ingress[*].ip}{\"\\n\"}'";
        let dns = Self(Process::spawn(&mut node.shell(watch)));
        eventually("the first record", || !dns.history().is_empty());
        dns
    }

    /// Panics if the status was ever empty, or had several addresses.
    fn history(&self) -> Vec<IpAddr> {
        let mut history: Vec<_> =
            self.0.stdout().lines().map(|line| line.parse().expect("one address")).collect();
        history.dedup();
        history
    }

    fn resolve(&self) -> SocketAddr {
        SocketAddr::new(*self.history().last().unwrap(), 443)
    }
}

#[test]
fn the_guide_moves_traffic_over_and_back_and_no_request_fails() {
    let node = Node::enter();
    let _tidy = (node.tidy("moved"), node.tidy("ingress-nginx"));
    let guide = guide(node);
    let install =
        "helm install ingress-nginx ingress-nginx/ingress-nginx --namespace ingress-nginx --create-namespace";
    finish(&mut guide.shell(install));
    let shop = Shop::open(node, "moved", 1);
    node.apply(&[shop.ingress("nginx")]);
    guide.tell_curl(&format!("cacert = {}", shop.authority.cert_path));
    let old = node.address("moved", "ingress/shop");

    let dns = Dns::follow(node);
    let resolve: Resolver<'_> = &|| dns.resolve();
    Load::during(&shop.authority, &EVERY_HABIT.map(|habit| (habit, resolve)), |load| {
        let follow = |heading, address| {
            guide.run(heading, 0);
            eventually("the record to change", || dns.resolve().ip() == address);
            load.wait_for_every_client();
        };
        assert!(guide.run("Check", 0).contains("moved/shop: served\n"));
        guide.run("Run side by side", 0);
        guide.retry("Run side by side", 1, |output| output.contains(r#""pod": "shop-"#));
        assert_eq!(dns.history(), [old]);

        let new = node.address("moved", "service/tls-terminator");
        follow("Cut over", new);
        follow("Roll back", old);
        follow("Cut over", new);
        guide.run("Remove ingress-nginx", 0);
        assert_eq!(dns.history(), [old, new, old, new]);

        // The guide keeps the class, but serving must not depend on that. New pods need the ConfigMap.
        node.sh("kubectl delete ingressclass nginx");
        node.sh("kubectl --namespace moved rollout restart deployment/tls-terminator");
        node.wait_for_rollout("moved", "deployment/tls-terminator");
        let blocked = get(&shop.authority, dns.resolve(), "\r\nUser-Agent: scraper").unwrap();
        assert_eq!(blocked.status, 403, "the old ConfigMap's guard");
    });
}

fn guide(node: &'static Node) -> Page {
    let mut guide = Page::open(node, "from-ingress-nginx.md");
    // Helm takes `ingress-nginx/ingress-nginx` for a directory if there is one.
    fs::create_dir(guide.files.path("ingress-nginx")).unwrap();
    symlink(repository().join("tests/node/old-controller"), guide.files.path("ingress-nginx/ingress-nginx"))
        .unwrap();
    // Another test installs the chart under its default names.
    guide.change_text("--namespace tls-terminator", "--namespace moved");
    guide.change_chart("  name: tls-terminator\n", "  name: moved\n");
    guide.change_chart("controller: tls-terminator.io/ingress", "controller: tls-terminator.io/moved");
    guide
}
