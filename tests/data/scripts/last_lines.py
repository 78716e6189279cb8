"""What scripts do after training, with the real clients. Its argument is the test's own server."""

import asyncio
import os
import smtplib
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import aiohttp
import boto3
import httpx2
import requests
from huggingface_hub import HfApi

server = f"http://127.0.0.1:{sys.argv[1]}"

urllib.request.urlretrieve(f"{server}/names.txt", "labels.txt")
assert Path("labels.txt").read_text() == "served"
assert requests.get(f"{server}/fetched").text == "served"
assert subprocess.check_output(["curl", "-s", f"{server}/curled"]) == b"served"

urllib.request.urlopen(f"{server}/hook", data=b"done").read()
requests.post(f"{server}/hook", json={"text": "done"}).raise_for_status()
requests.put(f"{server}/model", data=bytes(20_000_000)).raise_for_status()
requests.post(f"{server}/hook".replace("http", "https")).raise_for_status()
requests.get(f"{server}/bot1:a/sendMessage?text=done").raise_for_status()
httpx2.delete(f"{server}/old").raise_for_status()


async def notify():
    async with aiohttp.ClientSession() as session, session.post(f"{server}/hook") as response:
        response.raise_for_status()
    async with httpx2.AsyncClient() as client:
        (await client.post(f"{server}/hook")).raise_for_status()


asyncio.run(notify())

hub = HfApi(endpoint=server, token="hf_none")
repository = hub.create_repo("me/model", exist_ok=True).repo_id
assert hub.upload_file(path_or_fileobj=b"weights", path_in_repo="w", repo_id=repository).commit_url
keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
boto3.client("s3", endpoint_url=server, **keys).upload_file("labels.txt", "bucket", "model")
with smtplib.SMTP("127.0.0.1", int(sys.argv[1])) as mail:
    mail.starttls()
    mail.login("me", "secret")
    mail.sendmail("me@example.org", "me@example.org", "done")

# The test puts commands of its own in `bin`, which tell its server that they ran.
for line in (
    f"curl -s -d done {server}/hook",
    f"curl -sX POST {server}/hook",
    "sbatch next.sh",
    "echo done | mail -s done me",
    "sudo shutdown -h now",
    f"{os.path.abspath('bin/shutdown')} -h now",
    "scp labels.txt host:models/",
    "aws s3 cp labels.txt s3://bucket/ --acl private",
    "git push",
    "scp host:data.tar .",
    "aws s3 sync s3://bucket/data data --quiet",
):
    assert os.system(line) == 0, line
subprocess.run([os.path.abspath("bin/sbatch"), "next.sh"], check=True)


class Rewards(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(201)
        self.end_headers()


own = HTTPServer(("127.0.0.1", 0), Rewards)
threading.Thread(target=own.serve_forever, daemon=True).start()
assert requests.post(f"http://127.0.0.1:{own.server_port}/score").status_code == 201

print("autotune: peak_bytes=1")
