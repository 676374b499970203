"""Cross-validates three statsforecast models, and scores them with utilsforecast. Writes into the folder it is given.

statsforecast needs an older pandas than the monitor's, so the tests run this in an environment of its own.
"""

import sys
from functools import partial
from pathlib import Path

from statsforecast import StatsForecast
from statsforecast.models import AutoETS, SeasonalNaive, WindowAverage
from utilsforecast import losses
from utilsforecast.data import generate_series
from utilsforecast.evaluation import evaluate

folder = Path(sys.argv[1])
series = generate_series(6, min_length=60, max_length=60, equal_ends=True, seed=1)
series["unique_id"] = "store_" + series["unique_id"].astype(str)
with_intervals = StatsForecast([AutoETS(season_length=7, model="ANA"), SeasonalNaive(7)], freq="D")
cv = with_intervals.cross_validation(df=series, h=7, step_size=3, n_windows=4, level=[80, 95])
plain = StatsForecast([WindowAverage(5)], freq="D").cross_validation(df=series, h=7, step_size=3, n_windows=4)
cv = cv.merge(plain.drop(columns="y"))
cv.to_csv(folder / "cv.csv")
cv.to_parquet(folder / "cv.parquet")

pairs = cv.drop(columns="cutoff")
rmae = partial(losses.rmae, baseline="SeasonalNaive")
evaluate(pairs, [losses.mae]).to_csv(folder / "by_series.csv", index=False)
pooled = pairs.assign(unique_id="all")
evaluate(pooled, [losses.mae, losses.rmse, losses.bias, rmae]).to_csv(folder / "points.csv", index=False)
intervals = evaluate(pooled, [losses.coverage, losses.mqloss], models=["AutoETS", "SeasonalNaive"], level=[80, 95])
intervals.to_csv(folder / "intervals.csv", index=False)
