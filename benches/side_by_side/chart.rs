//! An SVG bar chart of work per core, relative to the better of nginx and HAProxy.

use crate::report::{Figure, cpu_model};
use crate::server::Contender;

const WIDTH: f64 = 820.0;
const LEFT: f64 = 250.0;
const LONGEST_BAR: f64 = 470.0;
const TOP: f64 = 88.0;
const BAR: f64 = 13.0;
const GAP: f64 = 14.0;

pub(crate) fn svg(figures: &[Figure]) -> String {
    let rows = figures.chunk_by(|one, other| one.title == other.title).filter(|builds| builds[0].is_charted);
    let groups: Vec<_> = rows.map(|builds| (&builds[0].title, bars(builds))).collect();
    let largest = groups.iter().flat_map(|(_, bars)| bars).map(|(_, ratio, _)| *ratio).fold(1.0, f64::max);
    let scale = LONGEST_BAR / largest;

    let mut body =
        text(16.0, 26.0, r#"font-size="16" font-weight="bold""#, "Work per core: longer is better");
    let subtitle =
        format!("Exchanges per second of server CPU; the better of nginx and HAProxy is 1. {}", cpu_model());
    body += &text(16.0, 46.0, "", &subtitle);
    for (place, contender) in Contender::ALL.into_iter().enumerate() {
        let x = LEFT + 120.0 * place as f64;
        body += &(bar(x, 60.0, BAR, contender) + &text(x + BAR + 5.0, 70.0, "", contender.name()));
    }
    let mut y = TOP;
    for (title, bars) in groups.iter().filter(|(_, bars)| !bars.is_empty()) {
        body += &text(LEFT - 10.0, y + BAR * bars.len() as f64 / 2.0 + 4.0, r#"text-anchor="end""#, title);
        for (contender, ratio, build) in bars {
            body += &bar(LEFT, y, ratio * scale, *contender);
            let label = format!("{ratio:.2} {build}");
            body += &text(LEFT + ratio * scale + 5.0, y + 10.0, r#"font-size="11""#, label.trim_end());
            y += BAR;
        }
        y += GAP;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<path d="M{:.1} {TOP}V{}" stroke="#bbb" stroke-dasharray="3"/>
{body}</svg>
"##,
        LEFT + scale,
        y - GAP,
    )
}

/// A bar for each build of the terminator, and then one for each peer.
fn bars(builds: &[Figure]) -> Vec<(Contender, f64, &str)> {
    let ours = builds.iter().map(|it| (it, Contender::Terminator, it.build.as_deref().unwrap_or_default()));
    let peers = Contender::PEERS.iter().map(|peer| (&builds[0], *peer, ""));
    let measured = ours.chain(peers).filter_map(|(figure, contender, build)| {
        Some((contender, figure.advantage(contender, Contender::PROXIES)?, build))
    });
    measured.collect()
}

fn bar(x: f64, y: f64, width: f64, contender: Contender) -> String {
    // These stay distinct for colour-blind readers.
    let colour = match contender {
        Contender::Terminator => "#0072b2",
        Contender::Nginx => "#999999",
        Contender::Haproxy => "#cccccc",
        Contender::Rustls => "#e69f00",
    };
    format!("<rect x=\"{x}\" y=\"{y}\" width=\"{width:.1}\" height=\"{}\" fill=\"{colour}\"/>\n", BAR - 1.0)
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{content}</text>\n")
}
