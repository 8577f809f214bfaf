import dataclasses

import cv2

from hullwatch.labels import Label, Sample, Shape
from hullwatch_bench import camera
from replay import draw, hull, replaying


def test_a_true_pose_places_every_ship_and_a_wrong_one_shows(tmp_path, monkeypatch):
    hulls = [hull(70, 60, 90, 50, 70), hull(200, 170, 100, 60, 10)]
    cv2.imwrite(str(tmp_path / "a.png"), draw(256, 256, hulls)[..., ::-1])
    samples = [Sample(tmp_path / "a.png", 256, 256, tuple(Label(points, Shape.OUTLINE) for points in hulls), "a")]
    _, tilted = camera.by_tilt(replaying(), samples, [45])
    assert (tilted["ships"], tilted["recall"], tilted["precision"], tilted["recall_no_pose"]) == (2, 1, 1, 1)
    assert tilted["error_max_%"] < 0.2

    def half_a_degree_out(rgb, pose, lens, frame=camera.camera_frame):
        return frame(rgb, dataclasses.replace(pose, pitch_deg=pose.pitch_deg + 0.5), lens)

    monkeypatch.setattr(camera, "camera_frame", half_a_degree_out)
    assert list(camera.by_tilt(replaying(), samples, [45]))[1]["error_p50_%"] > 1
