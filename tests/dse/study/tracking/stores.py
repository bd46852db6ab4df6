from dse.study.tracking.tracker import Tracker


def log(uri, study):
    tracker = Tracker(uri, study.id, study.experiment, on_progress=lambda: None)
    tracker.log(study.records)
    tracker.conclude(study)


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)
