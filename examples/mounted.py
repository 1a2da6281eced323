"""stegoctl's server inside your own FastAPI app: uvicorn mounted:app"""

from fastapi import FastAPI

from stegoctl.server import create_app

app = FastAPI()
app.mount("/stego", create_app())
