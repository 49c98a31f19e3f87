"""Corrections to the stopwords-iso lists."""

# The library's English list was made for search engines: it holds computer, research, bill, fire, world and every
# country's domain. These words take its place.
ENGLISH = """
a about above according across actually after afterwards again against ago ah ain't all almost alone along already also
although always am amid among amongst an and another any anybody anyhow anymore anyone anything anyway anywhere
apparently are aren aren't around as ask asked at away back be became because become becomes becoming been before
behind being below beside besides best better between beyond both but by came can can't cannot cant certain certainly
come comes coming could couldn couldn't despite did didn didn't didnt do does doesn doesn't doesnt doing don don't done
dont down due during each eg eight either else elsewhere enough especially etc even ever every everybody everyone
everything everywhere exactly except far few first five following for former four from further gave get gets getting
give given gives go goes going gone got gotten had hadn't has hasn hasn't have haven haven't having he hello hence her
here hereby herein hers herself hi him himself his how however i ie if im in including indeed instead into is isn isn't
it its itself ive just knew know known knows last later latter least less let lets like likely ll lot lots made mainly
make makes making many may maybe me meanwhile merely might mine more moreover most mostly mr mrs much must mustn't my
myself namely near nearly need needs neither never nevertheless next nine no nobody none nor not nothing now nowhere of
off often oh ok okay on once one ones only onto or other others otherwise ought our ours ourselves out over own per
perhaps please probably put quite rather re really said same saw say saying says see seem seemed seems seen seven
several shall she should shouldn shouldn't simply since six so some somebody somehow someone something sometime
sometimes somewhat somewhere soon still such sure take taken takes taking tell ten than thank thanks that thats the
their theirs them themselves then there thereafter thereby therefore therein these they thing things think this those
though three through throughout thus till to together told too took toward towards tried try trying two under unless
unlike until unto up upon us use used uses using usually various ve very via vs want wanted wants was wasn wasn't way
we well went were weren weren't what whatever when whenever where whereas whereby wherein wherever whether which
whichever while whilst who whoever whom whose why will with within without won't would wouldn wouldn't yeah yes yet you
your yours yourself yourselves
"""

# English titles and names bring these into text in any language.
BORROWED = "and for of the to with"

# Function words that a list lacks.
MISSING = {
    "de": "beim bereits etwa gibt laut sagte sei seien wurden zudem derzeit allerdings dennoch bzw",
    "hi": """
        अगर अपनी अपने अब आप आपके आपको इन इनके इसका इसके इसने इसलिए इससे उनका उनकी उनके उनसे उन्होंने उसका उसकी उसने उससे ऐसा
        ऐसी ऐसे कभी करता करती करेंगे करेगा कहना कहती किए किसी की कैसे क्या क्यों क्योंकि गई गईं गए गया चाहिए चुका चुकी चुके जब
        जबकि जाए जाएगा जाएगी जाती जाते जाने जिसके जिसमें जिससे जिसे तथा तब तरफ़ तौर थीं दिए दी देता देते देने दोनों दौरान फिर
        बताया बल्कि बहुत बारे बीच मगर मुझे मुताबिक मुताबिक़ मेरा मेरी मेरे मैं मैंने यहां रहा रही रहीं रहे लिया ले लेकर वजह वहां
        वाला वाली वाले वो सकता सकती सकते सबसे सिर्फ सिर्फ़ हम हमने हमारा हमारी हमारे हमें हालांकि हालाँकि हूं हूँ होंगे होगा होगी
        ज़्यादा काफ़ी जाता आने आए आया आई आता आती आते पास हर दे लगा लगे लगता लगती लगभग अनुसार अलावा बार बात कम सामने
        बना बनी बने बनाने पहली पहला दूसरे दूसरी तीन चार चाहते चाहता देना देती लेने लेते मिल मिला मिली रहने रहता रहते रहती सके
        जहाँ इसलिये बेहद शायद कितना इतना इतनी उतना जैसा जैसी जिनमें जिन्हें उसमें उनमें इनमें ख़ुद आगे पीछे ऊपर नीचे बिना पूरी पूरे पड़ा
    """,
    "zh": "遭 称 获 仅 名 两 万 亿 前 后 现 成 达 超 最 未 无 需 欲 拟 将于 中的 一个 不是 没有 进行 成为 表示 目前",
}

# Content words that a list holds.
CONTENT = {
    "de": "jahr jahre jahren mensch menschen recht rechte tag tage tagen uhr zeit ernst",
    "es": "estado estados trabajo trabajar empleo poder valor tiempo verdad pais general",
    "fr": "état valeur droite force nouveau nouveaux parole personnes",
    "hi": "घर वर्ग",
    "it": "governo lavoro ministro paese stato vita casa gruppo consiglio",
    "pt": "estado trabalho sistema grupo poder valor tempo povo",
    "ru": "война город деньги дом дорога женщина жизнь земля книга машина мир работа россия страна человек",
}
