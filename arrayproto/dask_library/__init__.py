from arrayproto.library import COMPOSED as LIBRARY
