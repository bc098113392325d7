//! From a row's rounds to its figures, and from several runs to their medians.

use crate::Result;
use crate::programs::{self, Effort, Slices};
use crate::rows::Row;

/// A contender's medians over every slice.
#[derive(Clone, Copy)]
pub struct Figures {
    pub cycles: f64,
    /// Half the distance between the quartiles of the cycles.
    pub spread: f64,
    pub mpps: f64,
    pub burst: f64,
    /// Stock's cycles over these. It is the median over the rounds, as the machine drifts.
    pub ratio: f64,
}

/// A contender's slices, by round.
type Rounds = Vec<Slices>;

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut all: Vec<_> = values.collect();
    all.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| all[all.len() * quarter / 4])
}

fn quartiles_of(rounds: &[Slices], key: &str) -> [f64; 3] {
    quartiles(rounds.iter().flatten().filter_map(|it| it[key].as_f64()))
}

impl Figures {
    fn of(rounds: &Rounds, stock: &Rounds) -> Self {
        let median = |round| quartiles_of(round, "cycles")[1];
        let pairs = stock.chunks(1).zip(rounds.chunks(1));
        let [low, cycles, high] = quartiles_of(rounds, "cycles");
        Self {
            cycles,
            spread: (high - low) / 2.0,
            mpps: quartiles_of(rounds, "mpps")[1],
            burst: quartiles_of(rounds, "burst")[1],
            ratio: quartiles(pairs.map(|(theirs, ours)| median(theirs) / median(ours)))[1],
        }
    }
}

pub struct Outcome {
    pub row: &'static Row,
    pub stock: Figures,
    pub stock_devargs: String,
    /// A second port with stock's first choice, over the first: the noise of the method.
    pub stock_against_itself: f64,
    /// On DevX.
    pub plugin: Figures,
    /// The plugin's cycles on verbs, over those on DevX.
    pub verbs_against_devx: f64,
    pub native: Option<Figures>,
}

impl Outcome {
    /// Each figure's median over several runs of one row.
    pub fn median(runs: &[Self]) -> Self {
        let of = |contender: fn(&Self) -> Option<Figures>| {
            let all: Vec<_> = runs.iter().map(contender).collect::<Option<_>>()?;
            let median = |figure: fn(&Figures) -> f64| quartiles(all.iter().map(figure))[1];
            Some(Figures {
                cycles: median(|it| it.cycles),
                spread: median(|it| it.spread),
                mpps: median(|it| it.mpps),
                burst: median(|it| it.burst),
                ratio: median(|it| it.ratio),
            })
        };
        let always = "every run has stock and the plugin";
        let plugin = of(|it| Some(it.plugin)).expect(always);
        let middle = runs.iter().find(|it| it.plugin.ratio == plugin.ratio);
        Self {
            stock: of(|it| Some(it.stock)).expect(always),
            stock_against_itself: quartiles(runs.iter().map(|it| it.stock_against_itself))[1],
            plugin,
            native: of(|it| it.native),
            verbs_against_devx: quartiles(runs.iter().map(|it| it.verbs_against_devx))[1],
            stock_devargs: middle.unwrap_or(&runs[0]).stock_devargs.clone(),
            row: runs[0].row,
        }
    }
}

pub fn row(row: &'static Row, effort: &Effort) -> Result<Outcome> {
    let (mut through_dpdk, mut native) = (Vec::new(), Rounds::new());
    for _ in 0..effort.rounds {
        through_dpdk.push(programs::through_dpdk(row, effort)?);
        if row.native {
            native.push(programs::native(row, effort)?);
        }
    }
    let contender =
        |number: usize| -> Rounds { through_dpdk.iter().map(|it| it[number].clone()).collect() };
    let (devx, verbs, first) = (0, 1, 2);
    let against_first = |number| Figures::of(&contender(number), &contender(first)).ratio;
    let ways = row.stock_contenders();
    let again = first + ways.len();
    let choices = (first..).zip(ways);
    let best = choices.max_by(|a, b| against_first(a.0).total_cmp(&against_first(b.0)));
    let (best, stock_devargs) = best.ok_or("the row gives stock no choice")?;
    let stock = contender(best);
    Ok(Outcome {
        row,
        stock: Figures::of(&stock, &stock),
        stock_devargs,
        stock_against_itself: against_first(again),
        plugin: Figures::of(&contender(devx), &stock),
        verbs_against_devx: Figures::of(&contender(devx), &contender(verbs)).ratio,
        native: row.native.then(|| Figures::of(&native, &stock)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ratio_is_the_median_of_its_own_runs() {
        let figures = |ratio| Figures {
            cycles: 60.0 / ratio,
            spread: 0.0,
            mpps: 0.0,
            burst: 0.0,
            ratio,
        };
        let run = |(plugin, native)| Outcome {
            row: &crate::rows::ALL[0],
            stock: figures(1.0),
            stock_devargs: String::new(),
            verbs_against_devx: 1.0,
            stock_against_itself: 1.0,
            plugin: figures(plugin),
            native: Some(figures(native)),
        };
        let median = Outcome::median(&[(1.2, 3.0), (2.0, 2.0), (1.5, 4.0)].map(run));
        assert_eq!((median.plugin.ratio, median.plugin.cycles), (1.5, 40.0));
        assert_eq!(median.native.unwrap().ratio, 3.0);
    }
}
