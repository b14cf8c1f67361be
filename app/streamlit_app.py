import streamlit as st
from starlette.middleware import Middleware

from kvlab_app.server import Gate, announce, page

app = st.App(page, lifespan=announce, middleware=[Middleware(Gate)])
