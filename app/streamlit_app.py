import streamlit as st
from starlette.middleware import Middleware
from starlette.routing import Route

from kvlab_app.server import Gate, announce, download, page

routes = [Route("/{base_url_path:path}download/{what}", download)]
app = st.App(page, routes=routes, lifespan=announce, middleware=[Middleware(Gate)])
