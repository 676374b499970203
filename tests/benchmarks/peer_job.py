"""MAE, RMSE and MAPE per model and UTC day, in one peer's own environment: python peer_job.py TOOL URL"""

import json
import sys
import warnings

import pandas as pd
import sqlalchemy

PAIRS = """SELECT p.model, p.time, p.value AS prediction, a.value AS actual
           FROM predictions p JOIN actuals a ON a.prediction_id = p.id"""


def with_pandas(pairs):
    error = (pairs.prediction - pairs.actual).abs()
    terms = pd.DataFrame({"mae": error, "mse": error**2, "mape": error / pairs.actual.abs()})
    means = terms.groupby([pairs.model, pairs.time.dt.floor("D")]).mean()
    return [(model, day, row.mae, row.mse**0.5, row.mape) for (model, day), row in means.iterrows()]


def with_nannyml(pairs):
    import nannyml

    for model, own in pairs.groupby("model"):
        calculator = nannyml.PerformanceCalculator(
            metrics=["mae", "rmse", "mape"],
            y_true="actual",
            y_pred="prediction",
            timestamp_column_name="time",
            problem_type="regression",
            chunk_period="D",
        )
        days = calculator.fit(own.head(1000)).calculate(own).filter(period="analysis").to_df()
        columns = [days["chunk", "start_date"], *(days[metric, "value"] for metric in ("mae", "rmse", "mape"))]
        yield from ((model, *row) for row in zip(*columns, strict=True))


def with_evidently(pairs):
    from evidently import DataDefinition, Dataset, Regression, Report
    from evidently.metrics import MAE, MAPE, RMSE

    definition = DataDefinition(regression=[Regression(target="actual", prediction="prediction")])
    for (model, day), own in pairs.groupby(["model", pairs.time.dt.floor("D")]):
        data = Dataset.from_pandas(own[["actual", "prediction"]], data_definition=definition)
        mae, rmse, mape = (metric["value"] for metric in Report([MAE(), RMSE(), MAPE()]).run(data).dict()["metrics"])
        yield model, day, mae["mean"], rmse, mape["mean"] / 100


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tool, url = sys.argv[1:]
    with sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg2:")).connect() as connection:
        frame = pd.read_sql(sqlalchemy.text(PAIRS), connection)
    frame["time"] = pd.to_datetime(frame.time, utc=True).dt.tz_localize(None)
    rows = globals()[f"with_{tool}"](frame)
    json.dump({f"{model} {day:%Y-%m-%d}": list(map(float, values)) for model, day, *values in rows}, sys.stdout)
