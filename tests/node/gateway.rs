//! docs/gateway-first-steps.md, with its examples.

use crate::node::Node;
use crate::page::Page;

#[test]
fn the_first_steps_lead_to_https_a_canary_and_grpc() {
    let node = Node::enter();
    let _tidy = (node.tidy("tls-terminator"), node.tidy("default"));
    let page = Page::open(node, "gateway-first-steps.md");
    // The first block fetches the CRDs, which the node has.
    page.run("Install", 1);

    page.run("An HTTPS route", 0);
    page.retry("An HTTPS route", 1, |output| output.contains(r#""pod": "shop-v1-"#));
    page.retry("An HTTPS route", 2, |output| output == "301 https://shop.example.com/cart\n");

    page.run("A canary", 0);
    page.retry("A canary", 1, |output| output.contains(r#""pod": "shop-v2-"#));
    page.retry("A canary", 2, |output| {
        let count = |version| output.lines().find_map(|line| line.strip_suffix(version)?.trim().parse().ok());
        matches!((count("shop-v1"), count("shop-v2")), (Some(old @ 75..100), Some(new)) if old + new == 100)
    });

    page.run("A gRPC service", 0);
    page.retry("A gRPC service", 1, |output| {
        output.starts_with("HTTP/2 200") && output.contains("grpc-status: 0")
    });
}
