//! The layout of the full-screen view.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Direction, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::{
    Axis, Bar, BarChart, BarGroup, Block, Chart, Dataset, GraphType, Row, Table,
};

use super::rates::{Rates, Sample, scaled};

const SHORTEST_TIME_AXIS: f64 = 10.0;

type Curve = (Color, fn(&Rates) -> Option<f64>);

pub struct Screen<'a> {
    pub title: &'a str,
    pub totals: &'a Sample,
    pub history: &'a [Rates],
    pub log_line: Option<String>,
}

impl Screen<'_> {
    pub fn draw(&self, frame: &mut Frame) {
        let Some(now) = self.history.last() else {
            return;
        };
        let [title, figures, charts, tables, footer] =
            Layout::vertical([Length(1), Length(1), Fill(1), Fill(1), Length(1)])
                .areas(frame.area());
        let [rates, cycles] = Layout::horizontal([Fill(2), Fill(1)]).areas(charts);
        let [queues, drops] = Layout::horizontal([Fill(2), Fill(3)]).areas(tables);

        frame.render_widget(Line::from(self.title).bold(), title);
        frame.render_widget(now.to_string(), figures);
        let legend = [
            "Packets per second: ".into(),
            "rx ".cyan(),
            "tx ".green(),
            "dropped".red(),
        ];
        let curves: [Curve; 3] = [
            (Color::Red, |rates| Some(rates.drops.iter().sum())),
            (Color::Cyan, |rates| Some(rates.rx_packets)),
            (Color::Green, |rates| Some(rates.tx_packets)),
        ];
        self.chart(frame, rates, Line::from_iter(legend), &curves);
        let cost: Curve = (Color::Yellow, |rates| rates.cycles_per_packet);
        self.chart(frame, cycles, "Cycles per packet".into(), &[cost]);
        self.queues(frame, queues, now);
        self.drops(frame, drops, now);
        let hint = format!("q quits  {}", self.log_line.as_deref().unwrap_or_default());
        frame.render_widget(hint.dim(), footer);
    }

    fn chart(&self, frame: &mut Frame, area: Rect, title: Line, curves: &[Curve]) {
        let points_of = |&(_, value): &Curve| -> Vec<(f64, f64)> {
            let point = |rates: &Rates| Some((rates.at.as_secs_f64(), value(rates)?));
            self.history.iter().skip(1).filter_map(point).collect()
        };
        let points: Vec<_> = curves.iter().map(points_of).collect();
        let top = points
            .iter()
            .flatten()
            .map(|point| point.1)
            .fold(1.0, f64::max)
            * 1.1;
        let start = self.history[0].at.as_secs_f64();
        let end = self.totals.at.as_secs_f64().max(start + SHORTEST_TIME_AXIS);
        let datasets = curves.iter().zip(&points).map(|(&(colour, _), points)| {
            let line = Dataset::default()
                .marker(Marker::Braille)
                .graph_type(GraphType::Line);
            line.fg(colour).data(points)
        });
        let seconds = [start, end].map(|at| format!("{at:.0} s"));
        let chart = Chart::new(datasets.collect())
            .block(Block::bordered().title(title))
            .x_axis(Axis::default().bounds([start, end]).labels(seconds))
            .y_axis(
                Axis::default()
                    .bounds([0.0, top])
                    .labels([0.0, top].map(|at| scaled(at, ""))),
            );
        frame.render_widget(chart, area);
    }

    fn queues(&self, frame: &mut Frame, area: Rect, now: &Rates) {
        let bar = |((name, _), &rate): (&(String, u64), &f64)| {
            let share = 100.0 * rate / now.rx_packets.max(1.0);
            let label = format!("{name} {share:3.0}%");
            Bar::default()
                .label(label.into())
                .value(rate as u64)
                .text_value(String::new())
        };
        let bars: Vec<_> = self
            .totals
            .queues
            .iter()
            .zip(&now.queues)
            .map(bar)
            .collect();
        let chart = BarChart::default()
            .block(Block::bordered().title("Balance across queues"))
            .direction(Direction::Horizontal)
            .bar_gap(0)
            .bar_style(Style::new().cyan())
            .data(BarGroup::default().bars(&bars));
        frame.render_widget(chart, area);
    }

    fn drops(&self, frame: &mut Frame, area: Rect, now: &Rates) {
        let rows = self
            .totals
            .drops
            .iter()
            .zip(&now.drops)
            .map(|((cause, total), &rate)| {
                let [rate_text, total] = [scaled(rate, "/s"), total.to_string()]
                    .map(|text| Line::from(text).right_aligned());
                let row = Row::new([cause.as_str().into(), rate_text, total]);
                if rate > 0.0 { row.red() } else { row }
            });
        let table = Table::new(rows, [Fill(1), Length(10), Length(12)]);
        frame.render_widget(table.block(Block::bordered().title("Drops by cause")), area);
    }
}
