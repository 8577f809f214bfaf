"""A camera's geometry, against hand-worked values, OpenCV's projection and PROJ's geodesics."""

import json
import pickle
from datetime import datetime, timezone

import cv2
import numpy as np
import pyproj
import pytest

from hullwatch.errors import InputError
from hullwatch.options import AS_STORED
from hullwatch.scenes.camera import CameraGeoref, Lens, Pose, attitude
from hullwatch.scenes.in_memory import camera_frame
from hullwatch.scenes.poses import PoseTrack
from hullwatch.scenes.simulated_camera import SKY, Ground, render

GEOD = pyproj.Geod(ellps="WGS84")
RIGHT_ANGLE = Lens.from_fov(90)
BARREL = Lens(0.668, (-0.001, 0.004), (-0.267, 0.112, 0.0009, 0.0001, -0.033))


def bearing_and_range(pose, lonlat):
    bearing, _, metres = GEOD.inv(pose.lon, pose.lat, *lonlat)
    return bearing % 360, metres


@pytest.mark.parametrize(
    ("angles", "pixel", "bearing", "metres"),
    [
        ((30, -90, 0), (500, 0), 30, 60),  # straight down, the top of the picture lies along the heading
        ((30, -90, 0), (1000, 300), 120, 100),
        ((200, -45, 0), (500, 300), 200, 100),
        ((200, -30, 0), (500, 300), 200, 173.2),
        ((10, 0, 90), (1000, 300), 10, 100),  # rolled onto its right side, that edge looks down
    ],
)
def test_a_pixel_lies_where_trigonometry_puts_it(angles, pixel, bearing, metres):
    pose = Pose(4.1, 52.0, 100, *angles)
    (lonlat,) = CameraGeoref(pose, RIGHT_ANGLE, 600, 1000).lonlat([pixel])
    assert bearing_and_range(pose, lonlat) == pytest.approx((bearing, metres), abs=0.02)


@pytest.mark.parametrize(("lon", "lat"), [(4.1, 52), (179.9999, -17), (-60, 89.9995), (0, 0)])
def test_pixels_and_places_are_inverses_anywhere(lon, lat):
    rng = np.random.default_rng(0)
    for _ in range(10):
        pose = Pose(lon, lat, *rng.uniform((10, 0, -100, -20), (3000, 360, -20, 20)))
        georef = pickle.loads(pickle.dumps(CameraGeoref(pose, BARREL, 912, 1368)))
        again = CameraGeoref.from_record(json.loads(json.dumps(georef.record())), 912, 1368)
        assert again.pixels(georef.lonlat(georef.reached)) == pytest.approx(georef.reached, abs=0.01)
        assert Pose(lon, lat, 1, *attitude(pose.axes)).axes == pytest.approx(pose.axes)


def test_distortion_is_opencvs_and_brings_nothing_into_view_from_outside():
    directions = np.random.default_rng(1).uniform(-0.7, 0.7, (50, 2))
    matrix = np.array([[668, 0, 499], [0, 668, 304], [0, 0, 1.0]])
    points = np.column_stack([directions, np.ones(50)])
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array(BARREL.distortion))[0][:, 0]
    assert BARREL.pixels(directions, 600, 1000) == pytest.approx(expected)
    assert (BARREL.pixels(np.column_stack([np.linspace(1.2, 9, 99), np.zeros(99)]), 600, 1000)[:, 0] > 1000).all()


def test_the_sky_and_the_sea_behind_have_no_counterpart():
    georef = CameraGeoref(Pose(4.1, 52, 100, 0, -5), RIGHT_ANGLE, 600, 1000)
    assert np.isnan(georef.lonlat([(500, 10)])).all()
    assert np.isnan(georef.pixels([(4.1, 51.99), (4.1, 53)])).all()
    assert georef.within_reach([(500, 300), (500, 400)]).tolist() == [False, True]
    assert CameraGeoref(Pose(4.1, 52, 100, 0), RIGHT_ANGLE, 600, 1000).gsd_m == pytest.approx(0.2)


def test_the_stated_error_covers_poses_that_are_out_by_their_own_errors():
    rng, pose = np.random.default_rng(2), Pose(4.1, 52, 100, 70, -50)
    georef = CameraGeoref(pose, RIGHT_ANGLE, 600, 1000)
    xy, ratios = georef.reached[::40], []
    for east, north, up, yaw, pitch, roll, focal in rng.normal(0, 0.5, (200, 7)):
        lon, lat = georef.plane.lonlat(np.array([east, north]) * pose.position_error_m / 2**0.5)[0]
        angles = 70 + yaw * pose.yaw_error_deg, -50 + pitch * pose.tilt_error_deg, roll * pose.tilt_error_deg
        lens = Lens(0.5 * (1 + focal * RIGHT_ANGLE.error))
        true = CameraGeoref(Pose(lon, lat, 100 + up * pose.height_error_m, *angles), lens, 600, 1000)
        ratios.append(GEOD.inv(*georef.lonlat(xy).T, *true.lonlat(xy).T)[2] / georef.position_error_m(xy))
    assert 0.7 < np.quantile(ratios, 0.95) < 1.05


@pytest.mark.parametrize("values", [(4, 95, 100, 0), (4, 52, 0, 0), (4, 52, 100, float("nan"))])
def test_an_impossible_pose_is_refused(values):
    with pytest.raises(InputError, match="camera"):
        Pose(*values)


def test_a_track_goes_the_short_way_round_and_does_not_bridge_a_long_gap():
    first, second = Pose(179.9999, 10, 100, 350, -60), Pose(-179.9997, 10.0002, 110, 20, -60)
    track = PoseTrack([(1, second), (0, first), (20, first)])
    pose = track.at(0.5)
    assert (pose.lon, pose.lat, pose.height_m, pose.yaw_deg) == pytest.approx((-179.9999, 10.0001, 105, 5), abs=1e-6)
    assert track.at(10) is None
    assert PoseTrack().at(0) is None
    assert track.at(20.9).lon == first.lon
    assert track.at(20.9).position_error_m > 2 * first.position_error_m


def test_a_gimbal_that_flips_its_angles_has_not_turned():
    track = PoseTrack([(0, Pose(4, 52, 100, 30, -90, 0)), (1, Pose(4, 52, 100, -150, -90, 180))])
    assert track.at(0.3).axes == pytest.approx(Pose(4, 52, 100, 30).axes, abs=1e-6)


def test_a_live_track_forgets_old_samples():
    track = PoseTrack(keep_s=10)
    for second in range(100):
        track.add(second, Pose(4, 52, 100 + second, 0))
    assert len(track) == 11
    assert track.at(95.5).height_m == pytest.approx(195.5)


@pytest.mark.parametrize(("yaw", "pitch", "oversample"), [(0, -90, 1), (130, -50, 2), (300, -20, 2)])
def test_a_simulated_frame_shows_a_mark_where_its_georeference_has_it(yaw, pitch, oversample):
    image = np.zeros((400, 400, 3), np.uint8)
    image[146:154, 256:264] = 255  # 30 m east and 25 m north of the middle
    ground, time = Ground(image, 4.1, 52, 0.5, beyond=(0, 0, 0)), datetime(2026, 5, 1, tzinfo=timezone.utc)
    pose = ground.pose_looking_at((200, 200), 80, yaw, pitch)
    rgb = render(ground, pose, RIGHT_ANGLE, 301, 503, oversample)
    sky = (rgb == SKY).all(axis=2)
    assert sky.any() == (pitch == -20)
    moments = cv2.moments(rgb[63:, :, 0].astype(np.float32))
    xy = moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 63.5
    scene = camera_frame(rgb, pose, RIGHT_ANGLE, time).open(AS_STORED)
    assert bearing_and_range(ground, scene.georef.lonlat(xy)[0]) == pytest.approx((50.2, 39.05), abs=0.3)
    assert scene.time == time


def test_a_frame_of_the_sky_stays_in_pixels():
    scene = camera_frame(np.zeros((60, 100, 3), np.uint8), Pose(4, 52, 100, 0, 40), RIGHT_ANGLE).open(AS_STORED)
    assert scene.georef is None
    assert "stays in pixels" in scene.assumed[0]
