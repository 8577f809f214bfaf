"""What a drone's files say of its camera: a photograph's EXIF and XMP, a video's subtitles, and a flight log."""
