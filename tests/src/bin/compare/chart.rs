//! The ratios, as a bar chart in SVG.

use crate::measure::Outcome;

const LEFT: f64 = 250.0;
const WIDTH: f64 = 560.0;
const TOP: f64 = 70.0;
const ROW: f64 = 24.0;
const SERIES: [(&str, &str); 2] = [("DPDK plugin", "#1f6fb2"), ("safe Rust API", "#d9822b")];

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}'>{words}</text>\n")
}

fn bar(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!("<rect x='{x:.0}' y='{y:.0}' width='{width:.0}' height='9' fill='{colour}'/>\n")
}

pub fn draw(outcomes: &[Outcome]) -> String {
    let ratios = |it: &Outcome| [Some(it.plugin), it.native].map(|ours| Some(ours?.ratio));
    let most = outcomes
        .iter()
        .flat_map(ratios)
        .flatten()
        .fold(1.0, f64::max)
        .ceil();
    let (scale, bottom) = (WIDTH / most, TOP + ROW * outcomes.len() as f64);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='{:.0}' font-family='sans-serif' \
         font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n",
        bottom + 30.0
    );
    let title =
        "Times as fast as DPDK's mlx5 driver (its cycles a packet over ours), on the simulator";
    svg += &text(LEFT, 22.0, "start", title);
    for ((name, colour), x) in SERIES.into_iter().zip([LEFT, LEFT + 130.0]) {
        svg += &(bar(x, 38.0, 18.0, colour) + &text(x + 24.0, 47.0, "start", name));
    }
    for mark in 0..=most as u32 {
        let (x, colour) = (
            LEFT + scale * f64::from(mark),
            if mark == 1 { "#000" } else { "#ddd" },
        );
        svg += &format!(
            "<path d='M{x:.0} {:.0}V{bottom:.0}' stroke='{colour}'/>\n",
            TOP - 6.0
        );
        svg += &text(x, bottom + 16.0, "middle", &format!("{mark}×"));
    }
    for (index, outcome) in outcomes.iter().enumerate() {
        let y = TOP + ROW * index as f64;
        svg += &text(LEFT - 8.0, y + 13.0, "end", outcome.row.name);
        for ((ratio, (_, colour)), y) in ratios(outcome).into_iter().zip(SERIES).zip([y, y + 10.0])
        {
            svg.extend(ratio.map(|ratio| bar(LEFT, y, scale * ratio, colour)));
        }
    }
    svg + "</svg>\n"
}
